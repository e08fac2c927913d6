//! The Kubernetes side of a scenario: creating its objects and waiting for their status.

use super::{EKS_CONFIG, Kind, MACHINE_POOL, POOL, TestEnvironment, merge_json, wait_until};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api,
    api::{DynamicObject, ListParams, PostParams},
};
use serde_json::{Value, json};

pub const EVENT: Kind = Kind { group: "events.k8s.io", version: "v1", name: "Event" };

/// Returns the condition of type `kind`, or null if `object` has none.
pub fn get_condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"]
        .as_array()
        .and_then(|conditions| conditions.iter().find(|condition| condition["type"] == kind))
        .unwrap_or(&Value::Null)
}

/// Builds a MachinePool patch that sets `spec.template.spec`.
pub fn build_machine_template_patch(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

/// Converts an API response to JSON, and an error to its message.
pub(super) fn to_json_result(result: kube::Result<DynamicObject>) -> Result<Value, String> {
    match result {
        Ok(object) => Ok(json!(object)),
        Err(kube::Error::Api(status)) => Err(status.message),
        Err(error) => Err(error.to_string()),
    }
}

impl TestEnvironment {
    pub fn get_api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.namespace, &kind.to_api_resource())
    }

    /// Returns null if the object does not exist.
    pub async fn get(&self, kind: Kind, name: &str) -> Value {
        json!(self.get_api(kind).get_opt(name).await.unwrap())
    }

    pub async fn list(&self, kind: Kind) -> Vec<Value> {
        self.get_api(kind)
            .list(&ListParams::default())
            .await
            .unwrap()
            .items
            .iter()
            .map(|object| json!(object))
            .collect()
    }

    pub async fn wait_until_deleted(&self, kind: Kind, name: &str) {
        wait_until(&format!("{} {name} to be deleted", kind.name), async || {
            let object = self.get(kind, name).await;
            if object.is_null() { Ok(()) } else { Err(object.to_string()) }
        })
        .await;
    }

    /// Merges `spec` into that of a standalone pool with two nodes and node group `name`.
    pub fn build_standalone_spec(name: &str, spec: Value) -> Value {
        let scaling = json!({"minSize": 1, "maxSize": 5, "desiredSize": 2});
        merge_json(json!({"eksClusterName": "demo", "eksNodegroupName": name, "scaling": scaling}), spec)
    }

    pub async fn create_standalone_pool(&self, name: &str, spec: Value) {
        self.create(POOL, name, json!({"spec": Self::build_standalone_spec(name, spec)})).await;
    }

    /// Creates a MachinePool with two replicas for pool `name`. `fields` is merged into it.
    pub async fn create_machine_pool(&self, name: &str, fields: Value) {
        let reference = POOL.build_reference(name);
        let machine =
            json!({"clusterName": "demo", "bootstrap": {"dataSecretName": ""}, "infrastructureRef": reference});
        let base = json!({"spec": {"clusterName": "demo", "replicas": 2, "template": {"spec": machine}}});
        self.create(MACHINE_POOL, name, merge_json(base, fields)).await;
    }

    /// Creates a pool and its MachinePool. They and the node group are all called `name`.
    pub async fn create_pool_with_machine_pool(&self, name: &str, spec: Value, machine_pool: Value) {
        let spec = merge_json(json!({"eksNodegroupName": name, "scaling": {"minSize": 1, "maxSize": 5}}), spec);
        self.create(POOL, name, json!({"spec": spec})).await;
        self.create_machine_pool(name, machine_pool).await;
    }

    /// Returns the pool once its status describes the current generation and `predicate` is true.
    pub async fn wait_until_pool_matches(
        &self,
        name: &str,
        description: &str,
        predicate: impl Fn(&Value) -> bool,
    ) -> Value {
        let pool = wait_until(&format!("pool {name}: {description}"), async || {
            let pool = self.get(POOL, name).await;
            let is_observed = !pool.is_null() && pool["status"]["observedGeneration"] == pool["metadata"]["generation"];
            if is_observed && predicate(&pool) { Ok(pool) } else { Err(pool["status"].to_string()) }
        })
        .await;
        self.assert_prediction(name).await;
        pool
    }

    pub async fn wait_until_up_to_date(&self, name: &str) -> Value {
        self.wait_until_up_to_date_with(name, |_| true).await
    }

    /// For a change that does not increment the pool's generation. `predicate` receives the status.
    pub async fn wait_until_up_to_date_with(&self, name: &str, predicate: impl Fn(&Value) -> bool) -> Value {
        self.wait_until_pool_matches(name, "up to date", |pool| {
            get_condition(pool, "UpToDate")["status"] == "True" && predicate(&pool["status"])
        })
        .await
    }

    /// Waits until the condition of type `kind` has `reason`, and returns its message.
    pub async fn wait_for_condition_reason(&self, name: &str, kind: &str, reason: &str) -> String {
        let pool = self
            .wait_until_pool_matches(name, &format!("{kind} for {reason}"), |pool| {
                get_condition(pool, kind)["reason"] == reason
            })
            .await;
        get_condition(&pool, kind)["message"].as_str().unwrap_or_default().to_owned()
    }

    pub async fn wait_until_stalled(&self, name: &str, reason: &str) -> String {
        self.wait_for_condition_reason(name, "Stalled", reason).await
    }

    pub async fn wait_for_up_to_date_reason(&self, name: &str, reason: &str) -> String {
        let message = self.wait_for_condition_reason(name, "UpToDate", reason).await;
        self.compare_wait_reason(name, reason);
        message
    }

    /// Lists the Events about object `name` that have `reason`.
    pub async fn list_events(&self, name: &str, reason: &str) -> Vec<Value> {
        let mut events = self.list(EVENT).await;
        events.retain(|event| event["regarding"]["name"] == name && event["reason"] == reason);
        events
    }

    /// Waits for an Event about object `name` that has `reason` and whose note contains `text`.
    pub async fn wait_for_event(&self, name: &str, reason: &str, text: &str) {
        wait_until(&format!("a {reason} Event about {name} with {text:?}"), async || {
            let events = self.list_events(name, reason).await;
            let notes: Vec<_> = events.iter().map(|event| event["note"].as_str().unwrap().to_owned()).collect();
            if notes.iter().any(|note| note.contains(text)) { Ok(()) } else { Err(notes) }
        })
        .await;
    }

    /// Returns the UID of namespace `kube-system`, which is the value of `MANAGEMENT_CLUSTER_TAG`.
    pub async fn get_management_cluster_uid(&self) -> String {
        let namespace = Api::<Namespace>::all(self.client.clone()).get("kube-system").await.unwrap();
        namespace.metadata.uid.unwrap()
    }

    /// Concatenates the operator's log, the Events, and the status of every pool and EKSConfig.
    pub async fn collect_operator_output(&self) -> String {
        let statuses = [self.list(POOL).await, self.list(EKS_CONFIG).await]
            .concat()
            .into_iter()
            .map(|object| object["status"].clone());
        format!("{}{}{}", self.operator.read_log(), json!(self.list(EVENT).await), Value::from_iter(statuses))
    }

    /// Waits until the API server calls the new webhook configuration.
    pub(super) async fn wait_for_admission(&self) {
        let probe = POOL.build_object("probe", json!({"spec": {"eksClusterName": "demo"}}));
        let probe = serde_json::from_value(merge_json(
            probe,
            json!({"metadata": {"labels": {"cluster.x-k8s.io/watch-filter": "mine"}}}),
        ))
        .unwrap();
        wait_until("admission", async || {
            let pool = to_json_result(
                self.get_api(POOL).create(&PostParams { dry_run: true, ..PostParams::default() }, &probe).await,
            )?;
            if pool["metadata"]["labels"]["ekspool.dev/managed"] == "true" {
                Ok(())
            } else {
                Err("the dry run did not add the label ekspool.dev/managed".to_owned())
            }
        })
        .await;
    }
}
