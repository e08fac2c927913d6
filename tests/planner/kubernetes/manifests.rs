//! What users, Cluster API and the admission webhook write to a management cluster.

use super::store::ManagementCluster;
use crate::aws::catalog::{ACCOUNT_ID, CLUSTER_NAME};
use ekspool::{
    admission::{
        mutate::{ClaimScope, mutate_object},
        restore,
    },
    api::{
        kind::{Kind, ObjectKey},
        names,
        object::Pool,
    },
    util::json::to_compact_json,
};
use serde_json::{Value, json};

pub const NAMESPACE: &str = "default";

/// What happens to the owner references of a restored pool whose owners have other UIDs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StaleOwners {
    RemovedByAdmission,
    /// The webhook did not see the request.
    Kept,
}

impl ManagementCluster {
    /// Creates the namespace, the CRDs, the identities, the control plane and the Cluster, all with new UIDs.
    pub fn install_shared_objects(&mut self) {
        self.create_with_finalizer(&Kind::Namespace.key("", NAMESPACE));
        for kind in [Kind::Pool, Kind::MachinePool, Kind::Cluster] {
            self.create_with_finalizer(&Kind::CustomResourceDefinition.key("", &kind.crd_name()));
        }
        self.create(&Kind::ControllerIdentity.key("", "default"), json!({"spec": {"allowedNamespaces": {}}}));
        let role_identity = json!({
            "roleARN": format!("arn:aws:iam::{ACCOUNT_ID}:role/operator"),
            "allowedNamespaces": {"list": [NAMESPACE]},
        });
        self.create(&Kind::RoleIdentity.key("", "workload"), json!({"spec": role_identity}));
        let control_plane = json!({
            "spec": {
                "eksClusterName": CLUSTER_NAME,
                "region": "us-east-1",
                "identityRef": {"kind": Kind::RoleIdentity.to_string(), "name": "workload"},
                "network": {"subnets": [{"id": "subnet-1", "availabilityZone": "us-east-1a", "isPublic": false}]},
            },
            "status": {"ready": true, "networkStatus": {"securityGroups": {"node-eks-additional": {"id": "sg-node"}}}},
        });
        self.create(&Kind::ControlPlane.key(NAMESPACE, CLUSTER_NAME), control_plane);
        let reference = json!({"kind": Kind::ControlPlane.to_string(), "name": CLUSTER_NAME});
        self.create(&Kind::Cluster.key(NAMESPACE, CLUSTER_NAME), json!({"spec": {"controlPlaneRef": reference}}));
    }

    pub fn create_with_finalizer(&mut self, key: &ObjectKey) {
        self.create(key, json!({"metadata": {"finalizers": ["kubernetes"]}}));
    }

    pub fn set_cluster_paused(&mut self, is_paused: bool) {
        self.merge_patch(&Kind::Cluster.key(NAMESPACE, CLUSTER_NAME), &json!({"spec": {"paused": is_paused}}));
    }

    /// Creates the MachinePool of `pool` if it is missing, and merges `patch` into it.
    pub fn apply_machine_pool(&mut self, pool: &ObjectKey, patch: &Value) {
        let key = pool.sibling(Kind::MachinePool, &pool.name);
        if self.find_json(&key).is_none() {
            let machine = json!({"infrastructureRef": {"kind": Kind::Pool.to_string(), "name": pool.name}});
            self.create(&key, json!({"spec": {"clusterName": CLUSTER_NAME, "template": {"spec": machine}}}));
            self.set_owner(&key, &pool.sibling(Kind::Cluster, CLUSTER_NAME));
        }
        self.merge_patch(&key, patch);
    }

    /// As Cluster API does for the objects that it references.
    pub fn set_owner(&mut self, key: &ObjectKey, owner: &ObjectKey) {
        let reference = json!({
            "apiVersion": owner.kind.resource().api_version,
            "kind": owner.kind.to_string(),
            "name": owner.name,
            "uid": self.find_metadata(owner).unwrap().uid,
        });
        let metadata = json!({"labels": {names::CLUSTER_LABEL: CLUSTER_NAME}, "ownerReferences": [reference]});
        self.merge_patch(key, &json!({"metadata": metadata}));
    }

    /// As `kubectl apply`, which keeps the fields that the controller wrote.
    pub fn apply_pool(&mut self, key: &ObjectKey, spec: &Value) {
        let mut spec = to_compact_json(spec);
        if self.find_json(key).is_none() {
            let manifest = json!({"metadata": {"namespace": key.namespace, "name": key.name}, "spec": spec});
            self.create_pool(key, manifest, StaleOwners::RemovedByAdmission);
        } else {
            self.update(key, |pool| {
                for field in ["roleName", "providerIDList"] {
                    if let Some(value) = pool["spec"].get(field) {
                        spec[field] = value.clone();
                    }
                }
                let mut edited = pool.clone();
                edited["spec"] = spec;
                *pool = mutate_object(Kind::Pool, &edited, Some(pool), ClaimScope::Everything);
            });
        }
        let pool = Pool::from_json(Kind::Pool, self.find_json(key).unwrap());
        assert_eq!((&pool.spec_error, pool.unknown_fields.as_slice()), (&None, [].as_slice()));
    }

    /// `manifest` may be an export, whose status the API server discards.
    pub fn create_pool(&mut self, key: &ObjectKey, mut manifest: Value, stale_owners: StaleOwners) {
        json_patch::merge(&mut manifest, &json!({"metadata": {"name": key.name}, "status": null}));
        let mut pool = mutate_object(Kind::Pool, &manifest, None, ClaimScope::Everything);
        if stale_owners == StaleOwners::RemovedByAdmission {
            let stale_uids = self.list_stale_owner_uids(&pool);
            restore::remove_stale_owner_references(&mut pool, &stale_uids);
        }
        let cluster = self.find_json(&key.sibling(Kind::Cluster, CLUSTER_NAME)).unwrap();
        restore::set_take_over_annotation(&mut pool, cluster["spec"]["paused"] == true);
        self.create(key, pool);
    }
}
