//! Restoring exported objects into the same management cluster, with the real garbage collector.

use super::{
    apply_export, assert_no_mutations_since, assert_nodes_kept, assert_only_tag_mutations_since,
    build_managed_template_spec, build_owner_reference, get_uid, remove_pool_without_finalizing, wait_until_retained,
};
use crate::environment::{
    CLUSTER, ExpectedRollouts, Kind, MACHINE_POOL, POOL, SECRET, TestEnvironment, assert_contains_all, get_condition,
    merge_json, wait_until_equal,
};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::{Value, json};

const CONFIG_MAP: Kind = Kind { name: "ConfigMap", ..SECRET };

/// The exported objects of pool `web`.
struct Backup {
    pool: Value,
    machine_pool: Value,
    cluster: Value,
    /// The length of the AWS call log when the objects were lost.
    call_index: usize,
}

impl Backup {
    fn get_export(&self, kind: Kind) -> &Value {
        match kind {
            POOL => &self.pool,
            MACHINE_POOL => &self.machine_pool,
            _ => &self.cluster,
        }
    }
}

/// Creates pool `web` under a MachinePool and a Cluster, exports all three, and removes the pool and the MachinePool.
async fn export_and_lose_pool(env: &TestEnvironment) -> Backup {
    let cluster = env.get(CLUSTER, "demo").await;
    let owned_by_cluster = json!({"metadata": {"ownerReferences": [build_owner_reference(&cluster)]}});
    env.create_pool_with_machine_pool("web", build_managed_template_spec(), owned_by_cluster).await;
    env.wait_until_up_to_date("web").await;
    let get_replicas = async || env.get(MACHINE_POOL, "web").await["status"]["replicas"].take();
    wait_until_equal("the MachinePool's status.replicas", json!(2), get_replicas).await;
    let (pool, machine_pool) = (env.get(POOL, "web").await, env.get(MACHINE_POOL, "web").await);
    let call_index = env.aws.call_count();

    remove_pool_without_finalizing(env, "web").await;
    env.delete(MACHINE_POOL, "web").await;
    env.wait_until_deleted(MACHINE_POOL, "web").await;
    assert_no_mutations_since(env, call_index);
    env.aws.get_default_scope().publish_amis();
    Backup { pool, machine_pool, cluster, call_index }
}

/// Returns once the garbage collector has deleted a new dependent of `lost_owner`, and so has processed earlier ones.
async fn wait_for_garbage_collection(env: &TestEnvironment, lost_owner: &Value) {
    let metadata = json!({"ownerReferences": [build_owner_reference(lost_owner)]});
    env.create(CONFIG_MAP, "dependent", json!({"metadata": metadata})).await;
    env.wait_until_deleted(CONFIG_MAP, "dependent").await;
}

async fn assert_restore_converges(arrival_order: &[Kind]) {
    let env = TestEnvironment::start().await;
    let backup = export_and_lose_pool(&env).await;
    if arrival_order.contains(&CLUSTER) {
        env.delete(CLUSTER, "demo").await;
        env.wait_until_deleted(CLUSTER, "demo").await;
    }

    let mut restored = Vec::new();
    for &kind in arrival_order {
        let export = backup.get_export(kind);
        let name = export["metadata"]["name"].as_str().unwrap();
        apply_export(&env, export).await;
        restored.push((kind, name, get_uid(&env, kind, name).await));
        if kind == CLUSTER {
            env.patch(CLUSTER, name, json!({"status": export["status"]})).await;
        }
        wait_for_garbage_collection(&env, &backup.machine_pool).await;
    }
    let pool = env.wait_until_up_to_date("web").await;
    for (kind, name, uid) in restored {
        let metadata = env.get(kind, name).await["metadata"].take();
        assert!(uid.is_string() && metadata["uid"] == uid, "{} {name} was garbage collected", kind.name);
        assert_eq!(metadata["deletionTimestamp"], Value::Null, "{} {name}", kind.name);
    }
    assert_eq!(pool["metadata"]["ownerReferences"][0]["uid"], get_uid(&env, MACHINE_POOL, "web").await);
    assert_only_tag_mutations_since(&env, backup.call_index);
    assert_nodes_kept(&env, &backup.pool);

    // Once its owners resolve, the restored pool owns the node group, so its deletion is intentional.
    env.delete(MACHINE_POOL, "web").await;
    env.wait_until_deleted(POOL, "web").await;
    assert_eq!(env.get_nodegroup("web"), Value::Null);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn restore_converges_when_the_machine_pool_arrives_first() {
    assert_restore_converges(&[MACHINE_POOL, POOL]).await;
}

#[tokio::test]
async fn restore_converges_when_the_pool_arrives_first() {
    assert_restore_converges(&[POOL, MACHINE_POOL]).await;
}

#[tokio::test]
async fn restore_converges_when_the_cluster_arrives_first() {
    assert_restore_converges(&[CLUSTER, MACHINE_POOL, POOL]).await;
}

#[tokio::test]
async fn restore_converges_when_the_cluster_arrives_last() {
    assert_restore_converges(&[POOL, MACHINE_POOL, CLUSTER]).await;
}

#[tokio::test]
async fn copy_deleted_before_its_owners_resolve_keeps_the_nodes() {
    let env = TestEnvironment::start().await;
    let backup = export_and_lose_pool(&env).await;
    apply_export(&env, &backup.pool).await;
    env.wait_for_up_to_date_reason("web", "WaitingForOwner").await;

    env.delete(POOL, "web").await;
    wait_until_retained(&env, "web", "Warning", "copy").await;
    assert_only_tag_mutations_since(&env, backup.call_index);
    assert_nodes_kept(&env, &backup.pool);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn copy_whose_machine_pool_is_garbage_collected_keeps_the_nodes() {
    let env = TestEnvironment::start().await;
    let backup = export_and_lose_pool(&env).await;
    env.delete(CLUSTER, "demo").await;
    apply_export(&env, &backup.cluster).await;
    env.patch(CLUSTER, "demo", json!({"status": backup.cluster["status"]})).await;
    apply_export(&env, &backup.pool).await;

    // Without ekspool's annotation, admission leaves the MachinePool's stale reference to the Cluster.
    apply_export(&env, &merge_json(backup.machine_pool.clone(), json!({"metadata": {"annotations": null}}))).await;
    env.close_predictions();
    wait_until_retained(&env, "web", "Warning", "copy").await;
    env.wait_until_deleted(MACHINE_POOL, "web").await;
    assert_only_tag_mutations_since(&env, backup.call_index);
    assert_nodes_kept(&env, &backup.pool);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn restored_binding_with_a_pruned_template_version_starts_no_rollout() {
    let env = TestEnvironment::start().await;
    let set_ssh_key = async |key_name: &str| {
        env.patch_pool_spec("web", json!({"awsLaunchTemplate": {"sshKeyName": key_name}})).await;
        env.wait_until_up_to_date("web").await
    };
    env.create_standalone_pool("web", build_managed_template_spec()).await;
    env.wait_until_up_to_date("web").await;
    // Version 1 is the default version, which cannot be deleted.
    let export = set_ssh_key("second").await;
    let running = set_ssh_key("third").await;
    let image_id = env.get_launch_template_data("web")["ImageId"].take();
    remove_pool_without_finalizing(&env, "web").await;
    let version_2 = json!({"LaunchTemplateId": export["status"]["launchTemplateID"], "Versions": ["2"]});
    env.call_aws_out_of_band("ec2", "DeleteLaunchTemplateVersions", version_2);
    env.aws.get_default_scope().publish_amis();

    let call_index = env.aws.call_count();
    apply_export(&env, &export).await;
    assert_eq!(env.wait_until_up_to_date("web").await["status"]["launchTemplateVersion"], "3");
    assert_contains_all(&env.wait_for_condition_reason("web", "Unapplied", "Unapplied").await, &["sshKeyName"]);
    env.wait_for_reconciles(2).await;
    assert_only_tag_mutations_since(&env, call_index);
    assert_nodes_kept(&env, &running);

    // An edit applies the field again, on the AMI that the nodes already run.
    assert_eq!(*get_condition(&set_ssh_key("fourth").await, "Unapplied"), Value::Null);
    let data = env.get_launch_template_data("web");
    assert_eq!((&data["KeyName"], &data["ImageId"]), (&json!("fourth"), &image_id));
    env.assert_invariants(ExpectedRollouts(3)).await;
}

#[tokio::test]
async fn restored_older_version_number_starts_no_rollout() {
    let env = TestEnvironment::start().await;
    let build_spec = |version: u32| json!({"awsLaunchTemplate": {"id": DEMO_TEMPLATE, "versionNumber": version}});
    env.create_standalone_pool("web", build_spec(2)).await;
    let export = env.wait_until_up_to_date("web").await;
    env.patch_pool_spec("web", build_spec(3)).await;
    let running = env.wait_until_up_to_date("web").await;
    remove_pool_without_finalizing(&env, "web").await;

    let call_index = env.aws.call_count();
    apply_export(&env, &export).await;
    assert_eq!(env.wait_until_up_to_date("web").await["status"]["launchTemplateVersion"], "3");
    assert_contains_all(&env.wait_for_condition_reason("web", "Unapplied", "Unapplied").await, &["versionNumber"]);
    env.wait_for_reconciles(2).await;
    assert_only_tag_mutations_since(&env, call_index);
    assert_nodes_kept(&env, &running);

    env.patch_pool_spec("web", build_spec(4)).await;
    assert_eq!(env.wait_until_up_to_date("web").await["status"]["launchTemplateVersion"], "4");
    env.assert_invariants(ExpectedRollouts(2)).await;
}
