//! Checks the API versions and the fields that a newer CAPA release has added to its CRDs.

use super::{CheckResult, CheckStatus};
use crate::{
    api::{crd, kind::Kind, native_fields::NativeFields},
    k8s::{client::ApiClient, shard::MANAGED_KINDS},
    util::text::join_items,
    webhook::{self, Phase},
};
use kube::{
    Api,
    api::{DynamicObject, ListParams},
};
use serde_json::Value;

pub(super) async fn check_api_versions(client: &ApiClient) -> CheckResult {
    let mut findings = Vec::new();
    for kind in crd::EXTENDED_KINDS {
        if let Some(installed) = client.read_crd(kind).await? {
            findings.extend(check_versions(client, kind, &installed).await?);
            findings.extend(check_fields(kind, &installed));
        }
    }
    if findings.is_empty() {
        return Ok((CheckStatus::Ok, format!("only {} is served", crd::SERVED_VERSION)));
    }
    let has_status = |status: &CheckStatus| findings.iter().any(|(found, _)| found == status);
    let status = [CheckStatus::Failed, CheckStatus::Warning].into_iter().find(has_status).unwrap_or(CheckStatus::Ok);
    Ok((status, join_items(findings.iter().map(|(_, message)| message), "; ")))
}

async fn check_versions(
    client: &ApiClient,
    kind: Kind,
    installed: &Value,
) -> anyhow::Result<Option<(CheckStatus, String)>> {
    let own_version = crd::SERVED_VERSION;
    if let Some(storage_version) = crd::find_storage_version(installed).filter(|version| *version != own_version) {
        let message = format!(
            "{kind} is stored as {storage_version}, which cannot contain the extension fields: \
             install a CAPA release that stores {own_version}"
        );
        return Ok(Some((CheckStatus::Failed, message)));
    }
    let other_versions = crd::list_other_served_versions(installed).join(", ");
    if other_versions.is_empty() {
        return Ok(None);
    }
    let (status, effect) = if !MANAGED_KINDS.contains(&kind) {
        (CheckStatus::Warning, "a copy that Cluster API makes in that version lacks the extension fields")
    } else if has_early_webhook(client).await? {
        (CheckStatus::Ok, "extension fields that a conversion drops are restored")
    } else {
        (
            CheckStatus::Failed,
            "the operator's early webhook is not registered, so extension fields can be lost: see its log",
        )
    };
    Ok(Some((status, format!("{kind} is also served as {other_versions}, and {effect}"))))
}

async fn has_early_webhook(client: &ApiClient) -> kube::Result<bool> {
    let api = Api::<DynamicObject>::all_with(client.0.clone(), &Phase::Mutating.resource());
    let configurations = api.list(&ListParams::default()).await?;
    Ok(configurations.iter().any(webhook::has_early_webhook))
}

fn check_fields(kind: Kind, installed: &Value) -> Option<(CheckStatus, String)> {
    // The other CRDs have a check of their own.
    if kind == Kind::PoolTemplate && !crd::is_intact(kind, installed) {
        return Some((CheckStatus::Failed, format!("{kind} lacks the extension fields: run `ekspool crds install`")));
    }
    let paths = NativeFields::from_crd(installed).list_paths();
    let fields = join_items(paths.iter().map(|path| format!("spec.{path}")), ", ");
    (!paths.is_empty()).then(|| (CheckStatus::Ok, format!("CAPA declares {fields} in {kind}")))
}
