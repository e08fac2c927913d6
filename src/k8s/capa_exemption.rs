//! Implements `--exempt-managed-pools` on CAPA's two webhook configurations.

use super::{
    client::build_patch_params,
    repair::{RETRY_INTERVAL, repair_on_change},
};
use crate::{api::capa_webhooks, util::json::create_merge_patch};
use anyhow::Context as _;
use futures::future::join_all;
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch},
};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct ExemptionSettings {
    /// The value of `--name`.
    pub installation: String,
    pub is_enabled: bool,
}

/// One of CAPA's webhook configurations.
pub struct CapaConfiguration {
    pub api: Api<DynamicObject>,
    pub kind: String,
    pub name: &'static str,
}

pub fn list_capa_configurations(client: &Client) -> [CapaConfiguration; 2] {
    [
        (ApiResource::erase::<MutatingWebhookConfiguration>(&()), "capa-mutating-webhook-configuration"),
        (ApiResource::erase::<ValidatingWebhookConfiguration>(&()), "capa-validating-webhook-configuration"),
    ]
    .map(|(resource, name)| CapaConfiguration {
        api: Api::all_with(client.clone(), &resource),
        kind: resource.kind,
        name,
    })
}

/// Fails if the exemption is enabled and RBAC denies access to the configurations. They do not have to exist.
pub async fn check_access(client: &Client, settings: &ExemptionSettings) -> anyhow::Result<()> {
    if !settings.is_enabled {
        return Ok(());
    }
    for CapaConfiguration { api, kind, name } in list_capa_configurations(client) {
        api.get_opt(name).await.with_context(|| {
            format!(
                "--exempt-managed-pools requires get and patch on {kind} {name}, \
                 which the chart value capa.exemptManagedPools grants"
            )
        })?;
    }
    Ok(())
}

/// Keeps the exemption if it is enabled, and otherwise removes it once. Never returns.
///
/// Only the leader runs this, because replicas with both settings coexist during a rolling upgrade.
pub async fn reconcile_exemption(client: &Client, settings: &ExemptionSettings) {
    let configurations = list_capa_configurations(client);
    join_all(configurations.iter().map(|configuration| configuration.reconcile(settings))).await;
    std::future::pending().await
}

impl CapaConfiguration {
    async fn reconcile(&self, settings: &ExemptionSettings) {
        let installation = settings.installation.as_str();
        if settings.is_enabled {
            return repair_on_change(&self.api, self.name, |installed| self.add_exemption(installed, installation))
                .await;
        }
        while let Err(error) = self.remove_exemption(installation).await {
            tracing::warn!(configuration = self.name, %error, "cannot remove the exemption of managed pools");
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }

    async fn add_exemption(&self, installed: Value, installation: &str) -> anyhow::Result<()> {
        let desired = capa_webhooks::add_exemption(&installed, installation);
        self.patch(&installed, &desired).await.context("cannot exempt managed pools from CAPA's webhook")
    }

    async fn remove_exemption(&self, installation: &str) -> kube::Result<()> {
        let installed = match self.api.get(self.name).await {
            // An installation that never enabled the exemption has no access.
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => return Ok(()),
            result => json!(result?),
        };
        self.patch(&installed, &capa_webhooks::remove_exemption(&installed, installation)).await
    }

    /// Sends no request if `desired` equals `installed`.
    async fn patch(&self, installed: &Value, desired: &Value) -> kube::Result<()> {
        if desired == installed {
            return Ok(());
        }
        // The patch replaces the whole list of webhooks, in which cert-manager concurrently writes the CA bundles.
        let mut patch = create_merge_patch(installed, desired);
        patch["metadata"]["resourceVersion"] = installed["metadata"]["resourceVersion"].clone();
        self.api.patch(self.name, &build_patch_params(), &Patch::Merge(patch)).await?;
        let is_exempting = capa_webhooks::is_exempting(desired);
        tracing::info!(configuration = self.name, is_exempting, "updated the exemption of managed pools");
        Ok(())
    }
}
