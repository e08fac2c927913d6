//! A simulation of Cluster API's MachinePool controller.
//!
//! Like the real controller, it reads paused objects but ignores their events. It never resyncs, so a change to a
//! paused object reaches the MachinePool only if the operator triggers a reconcile.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, Patch, PatchParams};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::watcher;
use kube::{Client, ResourceExt, Result};
use serde_json::{Value, json};

use super::objects::{BOOTSTRAP, CAPA_VERSION, CAPI, CLUSTER_LABEL, CapiVersion, INFRASTRUCTURE, build_api_resource};

const FINALIZER: &str = "machinepool.cluster.x-k8s.io";
const PAUSED: &str = "cluster.x-k8s.io/paused";
const RETRY_INTERVAL: Duration = Duration::from_millis(300);
const POOL: (&str, &str) = (INFRASTRUCTURE, "AWSManagedMachinePool");
const DEPENDENT_KINDS: [(&str, &str); 3] = [POOL, (BOOTSTRAP, "EKSConfig"), (BOOTSTRAP, "NodeadmConfig")];

pub async fn run(client: Client, version: CapiVersion) {
    let reconciler = Arc::new(MachinePoolReconciler {
        client: client.clone(),
        version,
        machine_pools: build_api_resource(CAPI, version.name(), "MachinePool"),
        clusters: build_api_resource(CAPI, version.name(), "Cluster"),
    });
    let create_api = |resource: &ApiResource| Api::<DynamicObject>::all_with(client.clone(), resource);
    let (machine_pools, clusters) = (&reconciler.machine_pools, &reconciler.clusters);
    let mut controller =
        Controller::new_with(create_api(machine_pools), watcher::Config::default(), machine_pools.clone())
            .with_config(controller::Config::default().concurrency(8));

    let (store, owners) = (controller.store(), machine_pools.clone());
    controller =
        controller.watches_with(create_api(clusters), clusters.clone(), watcher::Config::default(), move |cluster| {
            (store.state().iter())
                .filter(|owner| {
                    owner.namespace() == cluster.namespace() && get_cluster_name(owner) == cluster.name_any()
                })
                .map(|owner| ObjectRef::from_obj_with(owner.as_ref(), owners.clone()))
                .collect::<Vec<_>>()
        });
    for (group, kind) in DEPENDENT_KINDS {
        let (dependents, owners) = (build_api_resource(group, CAPA_VERSION, kind), machine_pools.clone());
        controller =
            controller.watches_with(create_api(&dependents), dependents, watcher::Config::default(), move |object| {
                let owner = object.owner_references().iter().find(|owner| owner.kind == owners.kind)?;
                let namespace = object.namespace()?;
                (!is_paused(&object)).then(|| ObjectRef::new_with(&owner.name, owners.clone()).within(&namespace))
            });
    }
    controller
        .run(
            |owner, reconciler| async move { reconciler.reconcile(&owner).await },
            |_, _, _| Action::requeue(RETRY_INTERVAL),
            reconciler,
        )
        .for_each(|_| async {})
        .await;
}

struct MachinePoolReconciler {
    client: Client,
    version: CapiVersion,
    machine_pools: ApiResource,
    clusters: ApiResource,
}

/// The pool or the bootstrap config that a MachinePool names.
struct Dependent {
    api: Api<DynamicObject>,
    kind: &'static str,
    object: Option<DynamicObject>,
}

impl MachinePoolReconciler {
    async fn reconcile(&self, owner: &DynamicObject) -> Result<Action> {
        let cluster = self.create_api(owner, &self.clusters).get_opt(get_cluster_name(owner)).await?;
        if is_paused(owner) || cluster.is_some_and(|cluster| cluster.data["spec"]["paused"] == true) {
            return Ok(Action::await_change());
        }
        let dependents = self.get_dependents(owner).await?;
        if owner.metadata.deletion_timestamp.is_some() {
            self.finalize(owner, &dependents).await?;
            return Ok(Action::await_change());
        }
        if !owner.finalizers().iter().any(|finalizer| finalizer == FINALIZER) {
            let finalizers = [owner.finalizers(), &[FINALIZER.to_owned()]].concat();
            let metadata = json!({"finalizers": finalizers, "labels": {CLUSTER_LABEL: get_cluster_name(owner)}});
            patch_metadata(&self.create_api(owner, &self.machine_pools), owner, metadata).await?;
            return Ok(Action::await_change());
        }
        for dependent in &dependents {
            if let Some(object) = &dependent.object {
                self.set_owner_reference(owner, &dependent.api, object).await?;
            }
        }
        self.copy_dependent_status(owner, &dependents).await?;
        // The creation of an object without an owner reference triggers no reconcile, so it is polled.
        let all_exist = dependents.iter().all(|dependent| dependent.object.is_some());
        Ok(if all_exist { Action::await_change() } else { Action::requeue(RETRY_INTERVAL) })
    }

    fn create_api(&self, object: &DynamicObject, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &object.namespace().unwrap_or_default(), resource)
    }

    async fn get_dependents(&self, owner: &DynamicObject) -> Result<Vec<Dependent>> {
        let machine = &owner.data["spec"]["template"]["spec"];
        let mut dependents = Vec::new();
        for reference in [&machine["bootstrap"]["configRef"], &machine["infrastructureRef"]] {
            let known = DEPENDENT_KINDS.into_iter().find(|(_, kind)| reference["kind"] == *kind);
            if let (Some((group, kind)), Some(name)) = (known, reference["name"].as_str()) {
                let api = self.create_api(owner, &build_api_resource(group, CAPA_VERSION, kind));
                dependents.push(Dependent { object: api.get_opt(name).await?, api, kind });
            }
        }
        Ok(dependents)
    }

    async fn set_owner_reference(
        &self,
        owner: &DynamicObject,
        api: &Api<DynamicObject>,
        object: &DynamicObject,
    ) -> Result<()> {
        let is_owned = object.owner_references().iter().any(|reference| Some(&reference.uid) == owner.uid().as_ref());
        if is_owned && object.labels().get(CLUSTER_LABEL).is_some_and(|label| label == get_cluster_name(owner)) {
            return Ok(());
        }
        let others = object.owner_references().iter().filter(|reference| reference.kind != self.machine_pools.kind);
        let mut references: Vec<_> = others.map(|reference| json!(reference)).collect();
        references.push(json!({
            "apiVersion": self.machine_pools.api_version,
            "kind": self.machine_pools.kind,
            "name": owner.name_any(),
            "uid": owner.uid(),
            "controller": true,
            "blockOwnerDeletion": true,
        }));
        let metadata = json!({"ownerReferences": references, "labels": {CLUSTER_LABEL: get_cluster_name(owner)}});
        patch_metadata(api, object, metadata).await
    }

    /// Copies the status of the ready dependents into the MachinePool.
    async fn copy_dependent_status(&self, owner: &DynamicObject, dependents: &[Dependent]) -> Result<()> {
        let (mut spec, mut status) = (json!({}), json!({}));
        for dependent in dependents {
            let Some(DynamicObject { data, .. }) = &dependent.object else { continue };
            let reported = &data["status"];
            if reported["ready"] != true {
                continue;
            }
            if dependent.kind == POOL.1 {
                let replicas = reported["replicas"].as_i64().unwrap_or(0);
                let instances = data["spec"]["providerIDList"].as_array().filter(|ids| !ids.is_empty());
                if instances.is_some() || replicas == 0 {
                    spec["providerIDList"] = json!(instances);
                }
                status["replicas"] = json!(replicas);
                status["phase"] = json!("Running");
                self.set_ready_field(&mut status, "infrastructureReady", "infrastructureProvisioned");
            } else if let Some(secret) = reported["dataSecretName"].as_str() {
                spec["template"]["spec"]["bootstrap"]["dataSecretName"] = json!(secret);
            }
        }
        if owner.data["spec"]["template"]["spec"]["bootstrap"]["dataSecretName"].is_string() {
            self.set_ready_field(&mut status, "bootstrapReady", "bootstrapDataSecretCreated");
        }

        let (api, name) = (self.create_api(owner, &self.machine_pools), owner.name_any());
        if would_change(&owner.data["spec"], &spec) {
            api.patch(&name, &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))).await?;
        }
        if would_change(&owner.data["status"], &status) {
            api.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
        }
        Ok(())
    }

    fn set_ready_field(&self, status: &mut Value, v1beta1_field: &str, v1beta2_field: &str) {
        match self.version {
            CapiVersion::V1beta1 => status[v1beta1_field] = json!(true),
            CapiVersion::V1beta2 => status["initialization"][v1beta2_field] = json!(true),
        }
    }

    /// Deletes the pool and the bootstrap config together, and removes the MachinePool's finalizer once neither exists.
    async fn finalize(&self, owner: &DynamicObject, dependents: &[Dependent]) -> Result<()> {
        let mut has_remaining = false;
        for Dependent { api, object, .. } in dependents {
            let Some(object) = object else { continue };
            has_remaining |= object.metadata.deletion_timestamp.is_some()
                || (api.delete(&object.name_any(), &DeleteParams::default()).await?)
                    .left()
                    .is_some_and(|deleted| !deleted.finalizers().is_empty());
        }
        if has_remaining {
            return Ok(());
        }
        let others: Vec<_> = owner.finalizers().iter().filter(|finalizer| *finalizer != FINALIZER).collect();
        patch_metadata(&self.create_api(owner, &self.machine_pools), owner, json!({"finalizers": others})).await
    }
}

fn get_cluster_name(machine_pool: &DynamicObject) -> &str {
    machine_pool.data["spec"]["clusterName"].as_str().unwrap_or_default()
}

fn is_paused(object: &DynamicObject) -> bool {
    object.annotations().contains_key(PAUSED)
}

fn would_change(current: &Value, merge_patch: &Value) -> bool {
    match merge_patch {
        Value::Object(fields) => fields.iter().any(|(name, value)| would_change(&current[name], value)),
        value => current != value,
    }
}

/// A merge patch replaces whole lists, so `resourceVersion` makes it fail if the object has changed since it was read.
async fn patch_metadata(api: &Api<DynamicObject>, object: &DynamicObject, mut metadata: Value) -> Result<()> {
    metadata["resourceVersion"] = json!(object.resource_version());
    api.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata}))).await?;
    Ok(())
}
