//! Installs and upgrades the CRDs.

use super::field_ownership::{build_post_params, release_field_ownership};
use crate::api::{crd, kind::Kind};
use anyhow::{Context, ensure};
use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use std::time::Duration;

/// Limits the retries of conflicting writes and the wait for a new CRD to be established.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(60);
const INSTALL_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// Precedes each repair, so that an earlier release's `crds install` can read back its write during a rollback.
const REPAIR_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum CrdChange {
    Created,
    /// ekspool's own definition was modified.
    Updated,
    /// CAPA's definition was modified.
    Extended,
    Unchanged,
}

pub struct InstallResult {
    pub change: CrdChange,
    /// An earlier release's webhook restored a rule, which [`repair_crds`] removes after that release has stopped.
    pub has_retired_rule: bool,
}

pub fn build_crd_api(client: Client) -> Api<DynamicObject> {
    Api::all_with(client, &ApiResource::erase::<CustomResourceDefinition>(&()))
}

/// Creates or upgrades the CRD of `kind`, and returns once it is established.
pub async fn install_crd(client: Client, kind: Kind) -> anyhow::Result<InstallResult> {
    let (api, name) = (build_crd_api(client), kind.crd_name());
    let install = async {
        let (change, mut stored) = loop {
            match write_crd(&api, kind).await {
                // Another replica wrote it first.
                Err(error) if is_conflict(&error) => tokio::time::sleep(INSTALL_RETRY_INTERVAL).await,
                result => break result?,
            }
        };
        while !is_established(&stored) {
            tokio::time::sleep(INSTALL_RETRY_INTERVAL).await;
            stored = json!(api.get(&name).await?);
        }
        // Also if the schema was unchanged: an earlier release, or an interrupted install, may have left its entry.
        release_field_ownership(&api, &name).await?;
        anyhow::Ok(InstallResult { change, has_retired_rule: crd::has_retired_rule(kind, &stored) })
    };
    let result = tokio::time::timeout(INSTALL_TIMEOUT, install).await;
    result.with_context(|| {
        format!(
            "it was not established within {INSTALL_TIMEOUT:?}: see its conditions in `kubectl describe crd {name}`"
        )
    })?
}

/// Upgrades the CRDs again whenever a replica of an earlier release has modified them. Runs until it is dropped.
///
/// The last `crds install` of a rolling upgrade runs while such a replica is still serving, so it cannot do this.
pub async fn repair_crds(client: Client) {
    let api = build_crd_api(client);
    futures::future::join_all(crd::EXTENDED_KINDS.map(|kind| watch_and_repair(&api, kind))).await;
}

async fn watch_and_repair(api: &Api<DynamicObject>, kind: Kind) {
    let name = kind.crd_name();
    let mut revisions = watcher::watch_object(api.clone(), &name).default_backoff().boxed();
    while let Some(revision) = revisions.next().await {
        let mut is_outdated = match revision {
            Ok(installed) => installed.is_some_and(|installed| needs_repair(kind, &json!(installed))),
            Err(error) => {
                tracing::warn!(crd = name, %error, "CRD watch failed");
                false
            }
        };
        while is_outdated {
            tokio::time::sleep(REPAIR_DELAY).await;
            match repair_crd(api, kind).await {
                Ok(is_repaired) => is_outdated = !is_repaired,
                Err(error) if is_conflict(&error) => {}
                Err(error) => tracing::warn!(crd = name, error = format!("{error:#}"), "cannot upgrade the CRD"),
            }
        }
    }
}

fn needs_repair(kind: Kind, installed: &Value) -> bool {
    !is_terminating(installed) && crd::is_outdated(kind, installed)
}

/// Returns false if an earlier release's webhook reverted part of the write.
async fn repair_crd(api: &Api<DynamicObject>, kind: Kind) -> anyhow::Result<bool> {
    let name = kind.crd_name();
    let installed = json!(api.get_opt(&name).await?);
    if !needs_repair(kind, &installed) {
        return Ok(true);
    }
    let is_repaired = !needs_repair(kind, &upgrade_crd(api, kind, &installed).await?);
    if is_repaired {
        tracing::info!(crd = name, "replaced an earlier release's schema");
    } else {
        tracing::debug!(crd = name, "an earlier release's webhook restored its rule");
    }
    Ok(is_repaired)
}

/// Returns the change and the stored CRD.
async fn write_crd(api: &Api<DynamicObject>, kind: Kind) -> anyhow::Result<(CrdChange, Value)> {
    let name = kind.crd_name();
    let Some(installed) = api.get_opt(&name).await? else {
        ensure!(kind != Kind::PoolTemplate, "it was deleted during the installation, and only CAPA creates it");
        let definition = serde_json::from_value(crd::build_crd(kind))?;
        return Ok((CrdChange::Created, json!(api.create(&build_post_params(), &definition).await?)));
    };
    let installed = json!(installed);
    ensure!(
        !is_terminating(&installed),
        "it is terminating (metadata.deletionTimestamp is {}) until its objects are deleted. List them with \
         `kubectl get {name} --all-namespaces`. If no ekspool replica is running, run `ekspool release --all -A` \
         to remove the pools' metadata.finalizers, which leaves AWS resources unchanged. Then run `ekspool crds install` again",
        installed["metadata"]["deletionTimestamp"]
    );
    let stored = if kind == Kind::RolloutSequence {
        let desired = serde_json::from_value(crd::build_upgraded_sequence_crd(&installed))?;
        json!(api.replace(&name, &build_post_params(), &desired).await?)
    } else {
        upgrade_crd(api, kind, &installed).await?
    };
    let change = if stored["metadata"]["resourceVersion"] == installed["metadata"]["resourceVersion"] {
        CrdChange::Unchanged
    } else if kind == Kind::RolloutSequence || crd::is_own(&stored) {
        CrdChange::Updated
    } else {
        CrdChange::Extended
    };
    Ok((change, stored))
}

/// Returns the stored CRD. It can have more elements than were written, because another release's webhook adds its own.
pub(super) async fn upgrade_crd(api: &Api<DynamicObject>, kind: Kind, installed: &Value) -> anyhow::Result<Value> {
    let desired = crd::build_upgraded_crd(kind, installed);
    ensure!(
        crd::is_intact(kind, &desired),
        "it does not serve {} with a schema that can be extended: upgrade CAPA to v2.9 or later",
        crd::SERVED_VERSION
    );
    if desired == *installed {
        return Ok(desired);
    }
    let stored = json!(api.replace(&kind.crd_name(), &build_post_params(), &serde_json::from_value(desired)?).await?);
    release_field_ownership(api, &kind.crd_name()).await?;
    ensure!(
        crd::is_intact(kind, &stored),
        "a mutating admission webhook removed ekspool's fields from the update: see \
         `kubectl get mutatingwebhookconfigurations`"
    );
    Ok(stored)
}

pub(super) fn is_terminating(crd: &Value) -> bool {
    !crd["metadata"]["deletionTimestamp"].is_null()
}

fn is_established(crd: &Value) -> bool {
    let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True")
}

fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}
