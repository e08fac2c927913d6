//! The settings and the state that admission requests share.

use crate::{
    admission::{mutate::ClaimScope, policy::AdmissionPolicy},
    api::kind::Kind,
    k8s::{cache::ObjectCache, client::ApiClient, crd_status::CrdStatus, shard::Shard},
};
use prometheus_client::{
    metrics::histogram::{Histogram, exponential_buckets},
    registry::Registry,
};
use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

#[derive(Clone, Debug)]
pub struct WebhookSettings {
    /// The name of the webhook configurations, and the prefix of the Service and the certificate's Secret.
    pub name: String,
    pub operator_namespace: String,
    pub shard: Shard,
    pub claim_scope: ClaimScope,
    pub exempts_managed_pools: bool,
    pub standalone_namespaces: Vec<String>,
    pub address: SocketAddr,
    /// Registered instead of the Service.
    pub url: Option<axum::http::Uri>,
    pub certificate_directory: Option<PathBuf>,
    pub refresh_interval: Duration,
    pub refresh_timeout: Duration,
    /// The timeout of the uncached reads for one admission request.
    pub read_timeout: Duration,
}

impl WebhookSettings {
    pub(super) fn format_service_name(&self) -> String {
        format!("{}-webhook", self.name)
    }
}

pub struct WebhookState {
    pub settings: WebhookSettings,
    pub client: ApiClient,
    pub cache: Arc<ObjectCache>,
    pub crd_status: Arc<CrdStatus>,
    pub metrics: WebhookMetrics,
}

impl WebhookState {
    /// Where the pool CRD is ekspool's own, no other controller manages pools.
    pub(super) fn get_claim_scope(&self) -> ClaimScope {
        if self.crd_status.is_own() { ClaimScope::Everything } else { self.settings.claim_scope }
    }

    pub(super) fn get_admission_policy(&self, kind: Kind) -> AdmissionPolicy {
        let native_fields = self.crd_status.get_properties(kind).native_fields;
        AdmissionPolicy { kind, claim_scope: self.get_claim_scope(), native_fields }
    }
}

pub struct WebhookMetrics {
    pub(super) admission_duration: Histogram,
}

impl WebhookMetrics {
    pub fn register(registry: &mut Registry) -> Self {
        let admission_duration = Histogram::new(exponential_buckets(0.000_25, 2.0, 10));
        registry.register("admission_duration_seconds", "Duration of an admission review", admission_duration.clone());
        Self { admission_duration }
    }
}
