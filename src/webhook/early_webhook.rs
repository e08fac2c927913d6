//! A second mutating configuration, which the API server calls before CAPA's.
//!
//! While a CRD serves another API version, CAPA's defaulting webhook may be registered for that version. The conversion
//! for it erases the extension fields from a request, which a later webhook cannot tell from their removal. The early
//! webhook records them first, and the webhook in the main configuration then restores them.

use crate::k8s::client::build_patch_params;
use anyhow::Context as _;
use kube::{
    Api,
    api::{DynamicObject, Patch},
};
use serde_json::json;

/// Distinguishes the early webhooks from those that identify an installation.
pub(super) const WEBHOOK_NAME_PREFIX: &str = "early.";

/// The API server calls mutating configurations in the order of their names.
pub(super) fn format_configuration_name(installation: &str) -> String {
    format!("0-{installation}")
}

pub fn has_early_webhook(configuration: &DynamicObject) -> bool {
    let name = configuration.data["webhooks"][0]["name"].as_str().unwrap_or_default();
    name.starts_with(WEBHOOK_NAME_PREFIX) && name.ends_with(".ekspool.dev")
}

/// Empties the configuration `name`. An installation that does not need it may lack it, or the permission to read it.
pub(super) async fn remove_webhooks(api: &Api<DynamicObject>, name: &str) -> anyhow::Result<()> {
    let format_error = || format!("cannot empty MutatingWebhookConfiguration {name}");
    let installed = match api.get(name).await {
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => return Ok(()),
        result => result.with_context(format_error)?,
    };
    if has_early_webhook(&installed) {
        let patch = Patch::Merge(json!({"webhooks": null}));
        api.patch(name, &build_patch_params(), &patch).await.with_context(format_error)?;
    }
    Ok(())
}
