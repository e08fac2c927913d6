//! The checks that end every scenario, against the AWS call log and the objects' status.

use super::{MACHINE_POOL, MANAGEMENT_CLUSTER_TAG, OWNER_TAG, POOL, TestEnvironment, get_condition, wait_until};
use sandbox::aws::{ACCOUNT, Call, REGION};
use serde_json::{Value, json};
use std::time::Duration;

/// How long the operator must make no write to count as idle.
const IDLE_PERIOD: Duration = Duration::from_millis(400);
const MAX_IDLE_CHECKS: usize = 10;

/// The number of successful `UpdateNodegroupVersion` calls that a scenario requested.
pub struct ExpectedRollouts(pub usize);

impl TestEnvironment {
    pub async fn assert_invariants(mut self, ExpectedRollouts(rollout_count): ExpectedRollouts) {
        self.assert_steady_state().await;
        self.assert_only_owned_resources_mutated();
        let rollouts = self.list_rollout_requests();
        assert_eq!(rollouts.len(), rollout_count, "unexpected number of rollouts: {rollouts:#?}");
        for pool in self.list_managed_pools().await {
            self.assert_status_matches_aws(&pool).await;
        }
        self.assert_released_nodegroups_untagged().await;
        self.assert_predictions_compared().await;
        assert!(!self.operator.read_log().contains("panicked"), "the operator panicked");
    }

    async fn list_managed_pools(&self) -> Vec<Value> {
        let mut pools = self.list(POOL).await;
        pools.retain(|pool| pool["metadata"]["labels"]["ekspool.dev/managed"] == "true");
        pools
    }

    fn assert_only_owned_resources_mutated(&self) {
        let mutations = self.list_mutations();
        for (index, call) in mutations.iter().enumerate() {
            let (request, earlier_calls) = (call.request.to_string(), &mutations[..index]);
            let names_byo_template = self.byo_template_ids.lock().unwrap().iter().any(|id| request.contains(id));
            let modifies_byo_template = call.service == "ec2" && names_byo_template;
            assert!(!modifies_byo_template, "{} modified a user-provided launch template: {request}", call.action);
            if call.action == "DeleteNodegroup" {
                let name = call.request["nodegroupName"].as_str().unwrap();
                let was_tagged = earlier_calls.iter().any(|earlier| {
                    earlier.request["tags"][OWNER_TAG].is_string() && earlier.request.to_string().contains(name)
                });
                assert!(was_tagged, "the operator deleted node group {name}, which it never tagged with {OWNER_TAG}");
            }
            for key in list_removed_tag_keys(call) {
                let was_applied = earlier_calls.iter().any(|earlier| {
                    list_removed_tag_keys(earlier).is_empty() && earlier.request.to_string().contains(&key.to_string())
                });
                assert!(was_applied, "the operator removed tag {key}, which it never applied");
            }
        }
    }

    /// Asserts that this management cluster does not own the node group of a pool that it released.
    async fn assert_released_nodegroups_untagged(&self) {
        // The tag is removed only if AWS can be reached.
        let is_unreachable = |call: &Call| call.error.as_deref().is_some_and(|code| code == "Outage" || code == "Hang");
        if self.aws.list_calls().iter().any(is_unreachable) {
            return;
        }
        let management_cluster_uid = self.get_management_cluster_uid().await;
        let response = self
            .aws
            .get_default_scope()
            .call("eks", "ListNodegroups", json!({"clusterName": "demo"}))
            .unwrap_or_default();
        for name in get_items(&response["nodegroups"]) {
            let tags = self.get_nodegroup(name.as_str().unwrap())["tags"].take();
            let owner = tags[OWNER_TAG].as_str().and_then(|owner| owner.split_once('/'));
            if let Some((namespace, pool_name)) = owner
                && namespace == self.namespace
                && tags[MANAGEMENT_CLUSTER_TAG] == management_cluster_uid
                && self.get(POOL, pool_name).await.is_null()
            {
                let is_released = !self.list_events(pool_name, "Retained").await.is_empty();
                assert!(!is_released, "released node group {name} still has tag {MANAGEMENT_CLUSTER_TAG}");
            }
        }
    }

    /// Asserts that a restart and the reconciles after it write neither to AWS nor to Kubernetes.
    async fn assert_steady_state(&mut self) {
        for pool in self.list(POOL).await.iter().filter(|pool| is_condition_true(pool, "UpToDate")) {
            self.wait_until_copied_to_machine_pool(get_name(pool)).await;
        }
        let count_writes = |env: &Self| (env.list_mutations().len(), env.proxy.list_writes().len());
        let mut write_counts = count_writes(self);
        // The operator may still be notifying a MachinePool of the last change.
        for _ in 0..MAX_IDLE_CHECKS {
            tokio::time::sleep(IDLE_PERIOD).await;
            let previous_counts = std::mem::replace(&mut write_counts, count_writes(self));
            if previous_counts == write_counts {
                break;
            }
        }
        self.operator.restart().await.unwrap();
        self.wait_for_reconciles(2 * self.list_managed_pools().await.len()).await;
        let (mutation_count, kubernetes_write_count) = write_counts;
        let mutations = self.list_mutations().split_off(mutation_count);
        assert!(mutations.is_empty(), "AWS mutations in steady state: {mutations:?}");
        let mut kubernetes_writes = self.proxy.list_writes().split_off(kubernetes_write_count);
        // A MachinePool is notified of its pool's deletion until Cluster API has reacted, which can take longer.
        let pools = self.list(POOL).await;
        kubernetes_writes.retain(|write| match write.path.split_once("/machinepools/") {
            Some((_, name)) => pools.iter().any(|pool| get_name(pool) == name),
            None => true,
        });
        assert!(kubernetes_writes.is_empty(), "Kubernetes writes in steady state: {kubernetes_writes:?}");
    }

    async fn wait_until_copied_to_machine_pool(&self, name: &str) {
        let get_copied_fields =
            |object: &Value| (object["status"]["replicas"].clone(), object["spec"]["providerIDList"][0].clone());
        wait_until(&format!("MachinePool {name} to copy its pool's replicas and instances"), async || {
            let (pool, owner) = (self.get(POOL, name).await, self.get(MACHINE_POOL, name).await);
            if owner.is_null() || get_copied_fields(&owner) == get_copied_fields(&pool) { Ok(()) } else { Err(owner) }
        })
        .await;
    }

    /// Returns once the operator has completed `count` more reconciles of pools.
    pub async fn wait_for_reconciles(&self, count: usize) {
        let count_reconciles = async || -> usize {
            let metrics = self.operator.fetch_metrics().await.unwrap();
            let samples = metrics.lines().filter(|line| line.starts_with(r#"ekspool_passes_total{kind="pool""#));
            samples.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
        };
        let expected = count_reconciles().await + count;
        wait_until(&format!("the reconcile count to reach {expected}"), async || {
            let actual = count_reconciles().await;
            if actual >= expected { Ok(()) } else { Err(actual) }
        })
        .await;
    }

    async fn assert_status_matches_aws(&self, pool: &Value) {
        let (name, status) = (get_name(pool), &pool["status"]);
        assert_eq!(status["observedGeneration"], pool["metadata"]["generation"], "observedGeneration of pool {name}");
        let is_up_to_date = is_condition_true(pool, "UpToDate");
        let is_healthy = is_up_to_date || is_condition_true(pool, "Ready");
        assert!(!(is_healthy && is_condition_true(pool, "Stalled")), "contradictory conditions: {status}");
        assert!(status["failureReason"].is_null() && status["failureMessage"].is_null(), "{status}");
        // A scenario that uses another account, region or cluster checks its node groups itself.
        let default_cluster = format!("{REGION}:{ACCOUNT}:nodegroup/demo/");
        let is_in_default_cluster =
            status["nodegroup"]["arn"].as_str().is_some_and(|arn| arn.contains(&default_cluster));
        if is_up_to_date && is_in_default_cluster {
            let nodegroup_name = status["nodegroup"]["name"].as_str().unwrap();
            self.assert_nodegroup_matches_pool(&self.get_nodegroup(nodegroup_name), pool).await;
            let provider_ids = get_items(&pool["spec"]["providerIDList"]);
            assert_eq!(provider_ids, self.list_provider_ids(nodegroup_name), "spec.providerIDList of pool {name}");
        }
    }

    async fn assert_nodegroup_matches_pool(&self, nodegroup: &Value, pool: &Value) {
        let (name, spec, status) = (get_name(pool), &pool["spec"], &pool["status"]);
        let owner = if spec["eksClusterName"].is_null() { self.get(MACHINE_POOL, name).await } else { Value::Null };
        let (template, sizes) = (&nodegroup["launchTemplate"], &nodegroup["scalingConfig"]);
        let pinned_version =
            match (spec["awsLaunchTemplate"]["id"].as_str(), &spec["awsLaunchTemplate"]["versionNumber"]) {
                (Some(_), Value::Number(version)) => json!(version.to_string()),
                _ => Value::Null,
            };
        let management_cluster_uid = json!(self.get_management_cluster_uid().await);
        let mut fields = vec![
            ("spec.awsLaunchTemplate.id", &spec["awsLaunchTemplate"]["id"], &template["id"]),
            ("spec.awsLaunchTemplate.versionNumber", &pinned_version, &template["version"]),
            ("status.launchTemplateVersion", &status["launchTemplateVersion"], &template["version"]),
            ("status.nodegroup.version", &status["nodegroup"]["version"], &nodegroup["version"]),
            ("spec.amiVersion", &spec["amiVersion"], &nodegroup["releaseVersion"]),
            ("spec.scaling.minSize", &spec["scaling"]["minSize"], &sizes["minSize"]),
            ("spec.scaling.maxSize", &spec["scaling"]["maxSize"], &sizes["maxSize"]),
            ("spec.scaling.desiredSize", &spec["scaling"]["desiredSize"], &sizes["desiredSize"]),
            ("the MachinePool's spec.replicas", &owner["spec"]["replicas"], &sizes["desiredSize"]),
            (MANAGEMENT_CLUSTER_TAG, &management_cluster_uid, &nodegroup["tags"][MANAGEMENT_CLUSTER_TAG]),
        ];
        for (key, value) in spec["additionalTags"].as_object().into_iter().flatten() {
            fields.push(("spec.additionalTags", value, &nodegroup["tags"][key]));
        }
        let unapplied_fields = get_condition(pool, "Unapplied")["message"].as_str().unwrap_or_default();
        for (field, expected, actual) in fields {
            if !expected.is_null() && !unapplied_fields.contains(field) {
                assert_eq!(actual, expected, "{field} of pool {name}");
            }
        }
        let get_labels = |object: &Value| object["labels"].as_object().cloned().unwrap_or_default();
        assert_eq!(get_labels(nodegroup), get_labels(spec), "spec.labels of pool {name}");
        let count_taints = |object: &Value| get_items(&object["taints"]).len();
        assert_eq!(count_taints(nodegroup), count_taints(spec), "spec.taints of pool {name}");
    }

    /// Lists the provider IDs of a node group's instances, sorted.
    fn list_provider_ids(&self, nodegroup_name: &str) -> Vec<String> {
        let to_provider_id = |instance: &Value| {
            let [zone, id] = ["AvailabilityZone", "InstanceId"].map(|field| instance[field].as_str().unwrap());
            format!("aws:///{zone}/{id}")
        };
        let auto_scaling_group = self.get_auto_scaling_group(nodegroup_name);
        let is_node = |instance: &&Value| !instance["LifecycleState"].as_str().unwrap().starts_with("Warmed:");
        let instances = get_items(&auto_scaling_group["Instances"]).iter().filter(is_node);
        let mut provider_ids: Vec<_> = instances.map(to_provider_id).collect();
        provider_ids.sort();
        provider_ids
    }
}

fn list_removed_tag_keys(call: &Call) -> Vec<&Value> {
    match call.action.as_str() {
        "UntagResource" => get_items(&call.request["tagKeys"]).iter().collect(),
        "UntagRole" => get_items(&call.request["TagKeys"]).iter().collect(),
        "DeleteTags" => get_items(&call.request["Tags"]).iter().map(|tag| &tag["Key"]).collect(),
        _ => Vec::new(),
    }
}

/// Treats a missing array as empty.
fn get_items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

fn get_name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn is_condition_true(pool: &Value, condition_type: &str) -> bool {
    get_condition(pool, condition_type)["status"] == "True"
}
