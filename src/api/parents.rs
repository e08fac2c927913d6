//! Read-only views of the objects that a pool depends on, with only the fields that ekspool uses.
//!
//! Each reads both Cluster API v1beta1 and v1beta2, and treats a field of an unexpected type as unset.

use super::{kind::Kind, meta::Meta, names};
use crate::util::json::{self, get_path};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::{collections::BTreeMap, fmt};

/// On a MachinePool: cluster-autoscaler's `clusterapi` provider scales it through `spec.replicas`.
pub const AUTOSCALER_MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";

fn get_or_default<T: DeserializeOwned + Default>(object: &Value, path: &str) -> T {
    T::deserialize(get_path(object, path)).unwrap_or_default()
}

fn get_string(object: &Value, path: &str) -> Option<String> {
    get_path(object, path).as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

/// The name in a reference, if it refers to `kind`.
fn get_reference_name(reference: &Value, kind: Kind) -> Option<String> {
    if reference["kind"] == kind.to_string() { get_string(reference, "name") } else { None }
}

/// A MachinePool or a Machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachineOwner {
    pub cluster_name: String,
    pub pool_name: Option<String>,
    pub replicas: Option<i32>,
    pub is_autoscaled: bool,
    /// It is annotated for cluster-autoscaler's `clusterapi` provider.
    pub uses_cluster_api_autoscaler: bool,
    pub version: Option<String>,
    pub failure_domains: Vec<String>,
    pub data_secret_name: Option<String>,
    pub has_config_ref: bool,
    pub eksconfig_name: Option<String>,
    pub is_deleting: bool,
    /// It has the `ekspool.dev/changed` annotation, so ekspool has managed its pool.
    pub was_notified: bool,
    /// Digest of the values that Cluster API has copied from the pool.
    pub pool_state: PoolStateDigest,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolStateDigest(String);

impl PoolStateDigest {
    pub fn new(ready: bool, replicas: i32, provider_ids: &[String]) -> Self {
        Self(json::compute_digest(&(ready, replicas, provider_ids)))
    }
}

impl MachineOwner {
    pub fn from_json(object: &Value) -> Self {
        let machine = object.pointer("/spec/template/spec").unwrap_or(&object["spec"]);
        let ready = get_or_default(object, "status.infrastructureReady")
            || get_or_default(object, "status.initialization.infrastructureProvisioned");
        let meta = Meta::from_json(object);
        Self {
            cluster_name: get_or_default(object, "spec.clusterName"),
            pool_name: get_reference_name(&machine["infrastructureRef"], Kind::Pool),
            replicas: get_or_default(object, "spec.replicas"),
            is_autoscaled: meta.annotation(names::REPLICAS_MANAGED_BY).is_some_and(|value| value != "false"),
            uses_cluster_api_autoscaler: meta.annotation(AUTOSCALER_MAX_SIZE).is_some(),
            version: get_string(machine, "version"),
            failure_domains: get_or_default(object, "spec.failureDomains"),
            data_secret_name: get_string(machine, "bootstrap.dataSecretName"),
            has_config_ref: get_string(machine, "bootstrap.configRef.name").is_some(),
            eksconfig_name: get_reference_name(get_path(machine, "bootstrap.configRef"), Kind::EksConfig),
            is_deleting: meta.is_deleting(),
            was_notified: meta.annotation(names::CHANGED).is_some(),
            pool_state: PoolStateDigest::new(
                ready,
                get_or_default(object, "status.replicas"),
                &get_or_default::<Vec<_>>(object, "spec.providerIDList"),
            ),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub uid: String,
    pub paused: bool,
    pub is_deleting: bool,
    pub control_plane: Option<String>,
}

impl Cluster {
    pub fn from_json(object: &Value) -> Self {
        let meta = Meta::from_json(object);
        Self {
            paused: get_or_default(object, "spec.paused"),
            is_deleting: meta.is_deleting(),
            control_plane: get_reference_name(get_path(object, "spec.controlPlaneRef"), Kind::ControlPlane),
            uid: meta.uid,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ControlPlane {
    pub name: String,
    pub ready: bool,
    pub eks_cluster_name: Option<String>,
    pub region: Option<String>,
    pub identity: Option<IdentityRef>,
    pub additional_tags: BTreeMap<String, String>,
    pub ssh_key_name: Option<String>,
    pub image_lookup_format: Option<String>,
    pub image_lookup_org: Option<String>,
    pub image_lookup_base_os: Option<String>,
    pub subnets: Vec<ControlPlaneSubnet>,
    pub node_security_groups: Vec<String>,
    pub ssh_source_groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ControlPlaneSubnet {
    pub id: String,
    pub zone: String,
    pub public: bool,
    /// A secondary subnet, reserved for pod IP addresses.
    pub for_pods: bool,
}

impl ControlPlane {
    pub fn from_json(object: &Value) -> Self {
        let get_group_id = |role: &str| get_string(object, &format!("status.networkStatus.securityGroups.{role}.id"));
        let bastion = if get_or_default(object, "spec.bastion.enabled") { get_group_id("bastion") } else { None };
        let subnets = get_path(object, "spec.network.subnets").as_array().into_iter().flatten();
        let subnets = subnets.map(|subnet| ControlPlaneSubnet {
            id: get_string(subnet, "resourceID").unwrap_or_else(|| get_or_default(subnet, "id")),
            zone: get_or_default(subnet, "availabilityZone"),
            public: get_or_default(subnet, "isPublic"),
            for_pods: subnet["tags"][names::CAPA_SUBNET_TAG] == "secondary",
        });
        Self {
            name: get_or_default(object, "metadata.name"),
            ready: get_or_default(object, "status.ready"),
            eks_cluster_name: get_string(object, "spec.eksClusterName"),
            region: get_string(object, "spec.region"),
            identity: get_or_default(object, "spec.identityRef"),
            additional_tags: get_or_default(object, "spec.additionalTags"),
            ssh_key_name: get_string(object, "spec.sshKeyName"),
            image_lookup_format: get_string(object, "spec.imageLookupFormat"),
            image_lookup_org: get_string(object, "spec.imageLookupOrg"),
            image_lookup_base_os: get_string(object, "spec.imageLookupBaseOS"),
            subnets: subnets.collect(),
            node_security_groups: [get_group_id("node"), get_group_id("node-eks-additional")]
                .into_iter()
                .flatten()
                .collect(),
            ssh_source_groups: [get_group_id("cluster"), bastion].into_iter().flatten().collect(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct IdentityRef {
    pub kind: String,
    pub name: String,
}

/// Any of CAPA's three identity kinds.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    pub allowed_namespaces: Option<AllowedNamespaces>,
    pub secret_ref: String,
    #[serde(rename = "roleARN")]
    pub role_arn: String,
    pub session_name: Option<String>,
    pub duration_seconds: Option<u32>,
    #[serde(rename = "externalID")]
    pub external_id: Option<String>,
    pub inline_policy: Option<String>,
    #[serde(rename = "policyARNs")]
    pub policy_arns: Vec<String>,
    pub source_identity_ref: Option<IdentityRef>,
}

impl Identity {
    /// An identity that cannot be parsed allows no namespace.
    pub fn from_json(object: &Value) -> Self {
        get_or_default(object, "spec")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllowedNamespaces {
    list: Option<Vec<String>>,
    selector: LabelSelector,
}

impl AllowedNamespaces {
    /// `{}` allows every namespace, while an empty list or an empty `matchLabels` allows none.
    pub fn allows_by_name(&self, namespace: &str) -> bool {
        *self == Self::default() || self.list.iter().flatten().any(|allowed| allowed == namespace)
    }

    pub fn allows_by_labels(&self, labels: &BTreeMap<String, String>) -> bool {
        Selector::try_from(self.selector.clone())
            .is_ok_and(|selector| !selector.selects_all() && selector.matches(labels))
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Secret {
    pub meta: Meta,
    pub data: BTreeMap<String, Vec<u8>>,
}

impl Secret {
    pub fn from_json(object: &Value) -> Self {
        let decode = |(key, value): (String, String)| Some((key, BASE64_STANDARD.decode(value).ok()?));
        let data = get_or_default::<BTreeMap<String, String>>(object, "data").into_iter().filter_map(decode).collect();
        Self { meta: Meta::from_json(object), data }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("name", &self.meta.name).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn allowed_namespaces_match_capa_semantics() {
        let labels = BTreeMap::from([("team".to_owned(), "a".to_owned())]);
        for (allowed, expected) in [
            (json!(null), false),
            (json!({}), true),
            (json!({"selector": {}}), true),
            (json!({"list": []}), false),
            (json!({"selector": {"matchLabels": {}}}), false),
            (json!({"list": ["mine"]}), true),
            (json!({"list": ["other"], "selector": {}}), false),
            (json!({"list": ["other"], "selector": {"matchLabels": {"team": "a"}}}), true),
            (json!({"selector": {"matchLabels": {"team": "b"}}}), false),
        ] {
            let rule = Identity::from_json(&json!({"spec": {"allowedNamespaces": allowed}})).allowed_namespaces;
            let allows = rule.is_some_and(|rule| rule.allows_by_name("mine") || rule.allows_by_labels(&labels));
            assert_eq!(allows, expected, "{allowed}");
        }
    }
}
