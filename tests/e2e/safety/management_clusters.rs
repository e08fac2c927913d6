//! A node group has one owner among management clusters. A move, `Retain` or `ekspool takeover` transfers it.

use super::{
    SECOND_OPERATOR_KEY, apply_export, assert_no_mutations_since, assert_nodes_kept, assert_only_tag_mutations_since,
    build_annotation_patch, build_managed_template_spec, get_launch_template, get_role, get_tag, get_uid,
    list_mutation_actions_since, list_mutations_since, remove_pool_without_finalizing, start_second_management_cluster,
    wait_until_retained,
};
use crate::environment::{
    CLUSTER, EnvironmentOptions, ExpectedRollouts, MACHINE_POOL, MANAGEMENT_CLUSTER_TAG, OWNER_TAG, POOL,
    TestEnvironment, assert_contains_all, merge_json, wait_until_equal,
};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::{Value, json};

const TAKE_OVER_FROM: &str = "ekspool.dev/take-over-from";

/// Starts two management clusters whose operators create roles.
async fn start_management_clusters() -> (TestEnvironment, TestEnvironment) {
    let first = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--create-roles"])).await;
    let second = start_second_management_cluster(&first, &["--create-roles"]).await;
    (first, second)
}

/// Waits until the node group, the launch template and the role of `pool` all have `expected` as the value of tag `key`.
async fn wait_for_tag(env: &TestEnvironment, pool: &Value, key: &str, expected: Value) {
    let nodegroup_name = pool["status"]["nodegroup"]["name"].as_str().unwrap();
    let get_values = async || {
        let nodegroup = env.get_nodegroup(nodegroup_name);
        let template = get_launch_template(env, &nodegroup["launchTemplate"]["id"]);
        let role = get_role(env, nodegroup["nodeRole"].as_str().unwrap().rsplit('/').next().unwrap());
        assert!(template.is_object() && role.is_object(), "node group {nodegroup_name} lost its template or role");
        vec![nodegroup["tags"][key].clone(), get_tag(&template, key), get_tag(&role, key)]
    };
    wait_until_equal(&format!("tag {key}"), vec![expected; 3], get_values).await;
}

async fn wait_until_tagged_by(owner: &TestEnvironment, pool: &Value) {
    wait_for_tag(owner, pool, MANAGEMENT_CLUSTER_TAG, json!(owner.get_management_cluster_uid().await)).await;
}

/// Waits until pool `name` in `env` reports that `owner` has its node group, and names the command that resolves it.
async fn wait_until_not_owned(env: &TestEnvironment, name: &str, owner: &TestEnvironment) {
    let message = env.wait_until_stalled(name, "NodegroupNotOwned").await;
    assert_contains_all(&message, &[&owner.get_management_cluster_uid().await, &format!("ekspool takeover {name}")]);
}

#[tokio::test]
async fn same_pool_in_two_management_clusters_has_one_owner() {
    let first = TestEnvironment::start().await;
    let second = start_second_management_cluster(&first, &[]).await;
    let build_spec =
        |version: u32| json!({"adopt": true, "awsLaunchTemplate": {"id": DEMO_TEMPLATE, "versionNumber": version}});
    first.create_standalone_pool("duplicated", build_spec(2)).await;
    let pool = first.wait_until_up_to_date("duplicated").await;
    let first_uid = first.get_management_cluster_uid().await;
    assert_eq!(first.get_nodegroup("duplicated")["tags"][MANAGEMENT_CLUSTER_TAG], first_uid);
    let call_index = first.aws.call_count();

    // A takeover annotation that arrives with a manifest has no effect.
    let spec = TestEnvironment::build_standalone_spec("duplicated", build_spec(3));
    let manifest = merge_json(build_annotation_patch(TAKE_OVER_FROM, &first_uid), json!({"spec": spec}));
    second.create(POOL, "duplicated", manifest).await;
    wait_until_not_owned(&second, "duplicated", &first).await;
    second.wait_for_reconciles(3).await;
    second.delete(POOL, "duplicated").await;
    second.wait_until_deleted(POOL, "duplicated").await;
    assert_no_mutations_since(&first, call_index);
    assert_nodes_kept(&first, &pool);

    first.delete(POOL, "duplicated").await;
    first.wait_until_deleted(POOL, "duplicated").await;
    assert_eq!(list_mutation_actions_since(&first, call_index), ["DeleteNodegroup"]);
    second.assert_invariants(ExpectedRollouts(0)).await;
    first.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn takeover_transfers_a_restored_pool_once() {
    let (first, second) = start_management_clusters().await;
    first.create_standalone_pool("taken", build_managed_template_spec()).await;
    let pool = first.wait_until_up_to_date("taken").await;
    first.aws.get_default_scope().publish_amis();
    let call_index = first.aws.call_count();
    apply_export(&second, &pool).await;
    wait_until_not_owned(&second, "taken", &first).await;
    assert_no_mutations_since(&first, call_index);

    // After the takeover in the opposite direction, the first one must not act again.
    for (new_owner, old_owner) in [(&second, &first), (&first, &second)] {
        first.close_predictions();
        second.close_predictions();
        let takeover_index = first.aws.call_count();
        new_owner.run_cli(&["takeover", "taken"], "").await.assert_exit_code(0);
        new_owner.wait_until_up_to_date("taken").await;
        wait_until_tagged_by(new_owner, &pool).await;
        let get_annotation =
            async || new_owner.get(POOL, "taken").await["metadata"]["annotations"][TAKE_OVER_FROM].take();
        wait_until_equal(TAKE_OVER_FROM, Value::Null, get_annotation).await;
        wait_until_not_owned(old_owner, "taken", new_owner).await;
        old_owner.wait_for_reconciles(2).await;
        let mut actions = list_mutation_actions_since(&first, takeover_index);
        actions.sort();
        assert_eq!(actions, ["CreateTags", "TagResource", "TagRole"]);
    }

    // The previous owner has a binding and a finalizer, and still deletes nothing.
    let deletion_index = first.aws.call_count();
    second.delete(POOL, "taken").await;
    second.wait_until_deleted(POOL, "taken").await;
    assert_no_mutations_since(&first, deletion_index);
    assert_nodes_kept(&first, &pool);
    second.assert_invariants(ExpectedRollouts(0)).await;
    first.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn move_transfers_ownership_once_after_the_pause() {
    let (source, target) = start_management_clusters().await;
    source.create_pool_with_machine_pool("moved", build_managed_template_spec(), json!({})).await;
    let pool = source.wait_until_up_to_date("moved").await;
    source.aws.get_default_scope().publish_amis();
    let call_index = source.aws.call_count();

    // clusterctl pauses both Clusters, creates each object with its new owner's UID, and deletes the originals.
    for env in [&source, &target] {
        env.patch(CLUSTER, "demo", json!({"spec": {"paused": true}})).await;
    }
    source.wait_for_up_to_date_reason("moved", "Paused").await;
    apply_export(&target, &source.get(MACHINE_POOL, "moved").await).await;
    let mut export = source.get(POOL, "moved").await;
    export["metadata"]["ownerReferences"][0]["uid"] = get_uid(&target, MACHINE_POOL, "moved").await;
    apply_export(&target, &export).await;
    remove_pool_without_finalizing(&source, "moved").await;
    target.wait_for_up_to_date_reason("moved", "Paused").await;
    assert_no_mutations_since(&target, call_index);

    target.patch(CLUSTER, "demo", json!({"spec": {"paused": false}})).await;
    target.wait_until_up_to_date("moved").await;
    wait_until_tagged_by(&target, &pool).await;
    target.wait_for_reconciles(2).await;
    let mut actions = list_mutation_actions_since(&target, call_index);
    actions.sort();
    assert_eq!(actions, ["CreateTags", "TagResource", "TagRole"]);
    assert_nodes_kept(&target, &pool);

    target.delete(MACHINE_POOL, "moved").await;
    target.wait_until_deleted(POOL, "moved").await;
    assert_eq!(target.get_nodegroup("moved"), Value::Null);
    assert_eq!(get_launch_template(&target, &pool["status"]["launchTemplateID"]), Value::Null);
    assert!(list_mutations_since(&target, call_index).iter().all(|call| call.access_key == SECOND_OPERATOR_KEY));
    source.assert_invariants(ExpectedRollouts(0)).await;
    target.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn retain_removes_the_tag_so_that_another_management_cluster_can_adopt() {
    let (first, second) = start_management_clusters().await;
    let spec = merge_json(build_managed_template_spec(), json!({"deletionPolicy": "Retain"}));
    first.create_standalone_pool("released", spec.clone()).await;
    let pool = first.wait_until_up_to_date("released").await;
    wait_until_tagged_by(&first, &pool).await;
    assert_eq!(get_tag(&first.get_auto_scaling_group("released"), MANAGEMENT_CLUSTER_TAG), Value::Null);
    let call_index = first.aws.call_count();

    first.delete(POOL, "released").await;
    wait_until_retained(&first, "released", "Normal", "spec.deletionPolicy is Retain").await;
    wait_for_tag(&first, &pool, MANAGEMENT_CLUSTER_TAG, Value::Null).await;
    wait_for_tag(&first, &pool, OWNER_TAG, json!(format!("{}/released", first.namespace))).await;

    second.create_standalone_pool("released", merge_json(spec, json!({"adopt": true}))).await;
    second.wait_until_up_to_date("released").await;
    wait_until_tagged_by(&second, &pool).await;
    assert_only_tag_mutations_since(&first, call_index);
    assert_nodes_kept(&first, &pool);
    first.assert_invariants(ExpectedRollouts(0)).await;
    second.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn retain_releases_the_pool_while_aws_is_unreachable() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", json!({"deletionPolicy": "Retain"})).await;
    let pool = env.wait_until_up_to_date("web").await;
    env.aws.set_outage(true);
    env.delete(POOL, "web").await;
    wait_until_retained(&env, "web", "Normal", "spec.deletionPolicy is Retain").await;
    env.aws.set_outage(false);
    assert_nodes_kept(&env, &pool);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn resources_without_the_tag_get_it_without_a_rollout() {
    let mut env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--create-roles"])).await;
    let role_name = "untagged-nodes";
    env.create_standalone_pool("web", merge_json(build_managed_template_spec(), json!({"roleName": role_name}))).await;
    let pool = env.wait_until_up_to_date("web").await;
    env.operator.stop().await;
    let (status, tag) = (&pool["status"], MANAGEMENT_CLUSTER_TAG);
    for (service, action, request) in [
        ("eks", "UntagResource", json!({"resourceArn": status["nodegroup"]["arn"], "tagKeys": [tag]})),
        ("ec2", "DeleteTags", json!({"Resources": [status["launchTemplateID"]], "Tags": [{"Key": tag}]})),
        ("iam", "UntagRole", json!({"RoleName": role_name, "TagKeys": [tag]})),
    ] {
        env.call_aws_out_of_band(service, action, request);
    }
    env.aws.get_default_scope().publish_amis();
    let call_index = env.aws.call_count();

    env.operator.restart().await.unwrap();
    wait_until_tagged_by(&env, &pool).await;
    env.wait_until_up_to_date("web").await;
    assert_only_tag_mutations_since(&env, call_index);
    assert_nodes_kept(&env, &pool);
    env.assert_invariants(ExpectedRollouts(0)).await;
}
