//! Extends one of CAPA's CRDs again when a write that bypassed the CRD webhook has removed the extension fields.

use super::{
    crd_install::{build_crd_api, is_terminating, upgrade_crd},
    repair::repair_on_change,
};
use crate::api::{crd, kind::Kind};
use anyhow::Context as _;
use kube::{Api, Client, api::DynamicObject};
use serde_json::Value;

/// Never returns.
pub async fn keep_crds_extended(client: &Client) {
    let api = build_crd_api(client.clone());
    futures::future::join_all(crd::EXTENDED_KINDS.map(|kind| keep_crd_extended(&api, kind))).await;
}

async fn keep_crd_extended(api: &Api<DynamicObject>, kind: Kind) {
    repair_on_change(api, &kind.crd_name(), |installed| extend_crd(api, kind, installed)).await;
}

async fn extend_crd(api: &Api<DynamicObject>, kind: Kind, installed: Value) -> anyhow::Result<()> {
    // `repair_crds` upgrades what an earlier release wrote, after a delay that a rollback needs.
    if crd::is_intact(kind, &installed) || crd::is_outdated(kind, &installed) || is_terminating(&installed) {
        return Ok(());
    }
    upgrade_crd(api, kind, &installed).await.context("cannot extend the CRD")?;
    tracing::info!(crd = kind.crd_name(), "added the missing extension fields");
    Ok(())
}
