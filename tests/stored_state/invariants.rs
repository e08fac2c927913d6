//! What an upgrade must preserve: stored identifiers and digests in Kubernetes, and everything in AWS but one tag.

use crate::environment::{UpgradeEnvironment, find_condition, get_name, wait_until};
use sandbox::{POOL, SECRET, aws::Call, merge_json};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const MANAGEMENT_CLUSTER_TAG: &str = "ekspool.dev/management-cluster";
const TAG_ACTIONS: [&str; 3] = ["TagResource", "CreateTags", "TagRole"];
/// The first reconcile stores a pending rollout, and a later one would start it.
const RECONCILE_COUNT: usize = 3;

/// The stored values of each pool and Secret, by kind and name.
pub struct StoredState(BTreeMap<String, Value>);

impl StoredState {
    pub async fn read(environment: &UpgradeEnvironment) -> Self {
        let mut objects = BTreeMap::new();
        for pool in environment.list_objects(POOL).await {
            objects.insert(format!("pool {}", get_name(&pool)), select_pool_values(&pool));
        }
        for secret in environment.list_objects(SECRET).await {
            let values = json!({"data": secret["data"], "annotations": secret["metadata"]["annotations"]});
            objects.insert(format!("Secret {}", get_name(&secret)), values);
        }
        Self(objects)
    }

    /// A binding may gain fields. Everything else must be equal.
    pub async fn assert_preserved(&self, environment: &UpgradeEnvironment) {
        let mut current = Self::read(environment).await.0;
        for (name, expected) in &self.0 {
            let mut actual = current.remove(name).unwrap_or_else(|| panic!("{name} was deleted"));
            if let Some(Value::Object(binding)) = actual.get_mut("binding") {
                binding.retain(|field, _| expected["binding"].get(field).is_some());
            }
            assert!(actual == *expected, "{name} changed: {}", json_patch::diff(expected, &actual));
        }
        assert!(current.is_empty(), "created: {:?}", current.keys());
    }
}

fn select_pool_values(pool: &Value) -> Value {
    let (annotations, status) = (&pool["metadata"]["annotations"], &pool["status"]);
    let binding: Value = serde_json::from_str(annotations["ekspool.dev/binding"].as_str().unwrap()).unwrap();
    let select_attempt = |record: &Value| {
        BTreeMap::from(["id", "target", "state", "attempts", "token", "closed"].map(|key| (key, record[key].clone())))
    };
    let conditions = ["Ready", "UpToDate", "Stalled", "Warning", "Unapplied"].map(|condition_type| {
        let condition = find_condition(status, condition_type);
        (condition_type, json!([condition["status"], condition["reason"]]))
    });
    let unapplied_message = find_condition(status, "Unapplied")["message"].as_str().unwrap_or_default();
    let dormant_keys = binding["dormant"].as_object().into_iter().flat_map(|dormant| dormant.keys());
    let reported_dormant_keys: Vec<_> = dormant_keys.filter(|key| unapplied_message.contains(*key)).collect();
    json!({
        "spec": merge_json(pool["spec"].clone(), json!({"providerIDList": null})),
        "binding": binding,
        "reportedDormantKeys": reported_dormant_keys,
        "baseline": annotations["ekspool.dev/baseline"],
        "synced": status["synced"],
        "observedParents": status["observedParents"],
        "launchTemplateVersion": status["launchTemplateVersion"],
        "update": select_attempt(&status["update"]),
        "configUpdate": select_attempt(&status["configUpdate"]),
        "pendingTarget": status["pending"]["target"],
        "conditions": BTreeMap::from(conditions),
    })
}

/// Returns once the operator has read every node group from AWS `RECONCILE_COUNT` more times.
pub async fn wait_for_reconciles(environment: &UpgradeEnvironment) {
    let first_call_index = environment.aws.call_count();
    wait_until("every pool to be reconciled", async || {
        let calls = environment.aws.list_calls_since(first_call_index);
        let count_reads = |name: &str| {
            let is_read = |call: &&Call| call.action == "DescribeNodegroup" && call.request["nodegroupName"] == name;
            calls.iter().filter(is_read).count()
        };
        let mut remaining = environment.list_nodegroup_names();
        remaining.retain(|name| count_reads(name) < RECONCILE_COUNT);
        if remaining.is_empty() { Ok(()) } else { Err(remaining) }
    })
    .await;
}

/// Asserts that the only mutations since `first_call_index` add the management cluster tag, once to each node group,
/// managed template and owned role.
pub async fn assert_only_tag_added(environment: &UpgradeEnvironment, first_call_index: usize) {
    let mut tagged_resources = Vec::new();
    for call in environment.aws.list_calls_since(first_call_index).iter().filter(|call| call.mutating) {
        let request = &call.request;
        let is_expected = TAG_ACTIONS.contains(&call.action.as_str()) && call.error.is_none();
        assert!(is_expected, "unexpected mutation {} {request}: {:?}", call.action, call.error);
        assert_eq!(list_tag_keys(request), [MANAGEMENT_CLUSTER_TAG], "{} {request}", call.action);
        let resources = [&request["resourceArn"], &request["Resources"][0], &request["RoleName"]];
        tagged_resources.extend(resources.into_iter().filter_map(Value::as_str).map(String::from));
    }
    let mut owned_resources = BTreeSet::new();
    for pool in environment.list_objects(POOL).await {
        let binding = &select_pool_values(&pool)["binding"];
        let is_managed = binding["template"]["mode"] == "managed";
        let template_id = if is_managed { &binding["template"]["id"] } else { &Value::Null };
        let resources = [&pool["status"]["nodegroup"]["arn"], template_id, &binding["role"]];
        owned_resources.extend(resources.into_iter().filter_map(Value::as_str).map(String::from));
    }
    tagged_resources.sort();
    assert_eq!(tagged_resources, Vec::from_iter(owned_resources));
}

/// EKS takes tags as a map, and EC2 and IAM as a list.
fn list_tag_keys(request: &Value) -> Vec<&str> {
    let map_keys = request["tags"].as_object().into_iter().flat_map(|tags| tags.keys()).map(String::as_str);
    let list_keys = request["Tags"].as_array().into_iter().flatten().filter_map(|tag| tag["Key"].as_str());
    map_keys.chain(list_keys).collect()
}

/// Lets the rollouts in progress end, and waits for their pools to report it.
pub async fn finish_rollouts(environment: &UpgradeEnvironment) {
    let mut pools = environment.list_objects(POOL).await;
    pools.retain(|pool| pool["status"]["update"]["state"] == "InProgress");
    assert!(!pools.is_empty(), "no rollout is in progress");
    environment.aws.get_default_scope().complete_operations();
    for pool in &pools {
        let (before, after) = (&pool["status"]["update"], environment.wait_until_up_to_date(get_name(pool)).await);
        let after = &after["status"]["update"];
        assert_eq!((&after["id"], &after["state"]), (&before["id"], &json!("Successful")));
    }
}
