//! Infers the operator's settings from its webhook configurations and CRDs.

use crate::{
    admission::{mutate::ClaimScope, policy::AdmissionPolicy},
    api::{crd, kind::Kind, native_fields::NativeFields, object::Meta},
    k8s::{client::ApiClient, installation::Installation, shard::MANAGED_KINDS},
    webhook::Phase,
};
use kube::{
    Api,
    api::{DynamicObject, ListParams},
};
use serde_json::Value;
use std::collections::HashMap;

pub async fn read_crd(client: &ApiClient, kind: Kind) -> kube::Result<Option<Value>> {
    client.read_crd(kind).await
}

/// One entry for each webhook configuration that has ekspool's pool webhook.
pub async fn list_installations(client: &ApiClient, phase: Phase) -> kube::Result<Vec<Installation>> {
    let api = Api::<DynamicObject>::all_with(client.0.clone(), &phase.resource());
    let configurations = api.list(&ListParams::default()).await?;
    Ok(configurations.iter().filter_map(Installation::from_webhook_configuration).collect())
}

/// The settings of all installations that affect a dry run.
#[derive(Default)]
pub struct OperatorSettings {
    installations: Vec<Installation>,
    claim_scope_override: Option<ClaimScope>,
    native_fields: HashMap<Kind, NativeFields>,
}

impl OperatorSettings {
    /// An object that the caller cannot read is treated as absent.
    pub async fn discover(client: &ApiClient, mut claim_scope_override: Option<ClaimScope>) -> Self {
        let installations = list_installations(client, Phase::Mutating).await.unwrap_or_default();
        let mut native_fields = HashMap::new();
        for kind in MANAGED_KINDS {
            let Ok(Some(installed)) = read_crd(client, kind).await else { continue };
            if kind == Kind::Pool && installations.is_empty() && crd::is_own(&installed) {
                claim_scope_override.get_or_insert(ClaimScope::Everything);
            }
            native_fields.insert(kind, NativeFields::from_crd(&installed));
        }
        Self { installations, claim_scope_override, native_fields }
    }

    pub fn get_admission_policy(&self, kind: Kind, metadata: &Meta) -> AdmissionPolicy {
        let native_fields = self.native_fields.get(&kind).cloned().unwrap_or_default();
        AdmissionPolicy { kind, claim_scope: self.get_claim_scope(metadata), native_fields }
    }

    fn get_claim_scope(&self, metadata: &Meta) -> ClaimScope {
        let mut serving = self.installations.iter().filter(|installation| installation.shard.selects_object(metadata));
        let claims_all_pools = serving.any(|installation| installation.claims_all_pools);
        let discovered = if claims_all_pools { ClaimScope::Everything } else { ClaimScope::OnRequest };
        self.claim_scope_override.unwrap_or(discovered)
    }

    pub fn rejects_standalone_pool(&self, metadata: &Meta) -> bool {
        let serving = self.installations.iter().find(|installation| installation.shard.selects_object(metadata));
        let allowed = serving.and_then(|installation| installation.standalone_namespaces.as_ref());
        allowed.is_some_and(|namespaces| !namespaces.split(',').any(|namespace| namespace == metadata.namespace))
    }
}
