//! Keeps ekspool out of a CRD's `metadata.managedFields`.
//!
//! `spec.versions` is an atomic list, so a client that adds one field to a schema owns all of it. A server-side apply
//! of CAPA's CRDs would then conflict with that client. The CRD webhook keeps the extension fields without ownership.

use crate::api::names;
use anyhow::Context as _;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, PostParams},
};

/// The manager that the API server recorded for release 0.1.0, which sent neither a manager nor a user agent.
const UNNAMED_MANAGER: &str = "unknown";
const MAX_ATTEMPT_COUNT: usize = 10;

pub(super) fn build_post_params() -> PostParams {
    PostParams { field_manager: Some(names::FIELD_MANAGER.into()), dry_run: false }
}

/// Removes ekspool's entries from the CRD `name`. It takes a separate request, because a write owns what it changes.
pub(super) async fn release_field_ownership(api: &Api<DynamicObject>, name: &str) -> anyhow::Result<()> {
    let mut attempt_count = 1;
    loop {
        match remove_own_entries(api, name).await {
            Err(kube::Error::Api(status)) if status.is_conflict() && attempt_count < MAX_ATTEMPT_COUNT => {
                attempt_count += 1;
            }
            result => return result.with_context(|| format!("cannot update metadata.managedFields of CRD {name}")),
        }
    }
}

async fn remove_own_entries(api: &Api<DynamicObject>, name: &str) -> kube::Result<()> {
    let mut crd = api.get(name).await?;
    if crd.managed_fields().iter().any(is_own_entry) {
        crd.managed_fields_mut().retain(|entry| !is_own_entry(entry));
        api.replace(name, &build_post_params(), &crd).await?;
    }
    Ok(())
}

fn is_own_entry(entry: &ManagedFieldsEntry) -> bool {
    let is_own_manager = matches!(entry.manager.as_deref(), Some(names::FIELD_MANAGER | UNNAMED_MANAGER));
    is_own_manager && entry.operation.as_deref() == Some("Update")
}
