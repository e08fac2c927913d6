//! Launch templates, roles and node groups that more than one pool can name.

use super::{
    apply_external_object, assert_no_mutations_since, assert_nodes_kept, build_managed_template_spec,
    get_launch_template, get_role, list_mutation_actions_since, list_mutations_since, start_second_management_cluster,
};
use crate::environment::{
    CONTROL_PLANE, ControlPlaneMode, EnvironmentOptions, ExpectedRollouts, Kind, MACHINE_POOL, POOL, TestEnvironment,
    assert_contains_all, merge_json, wait_until_equal,
};
use sandbox::aws::{ACCOUNT, REGION};
use serde_json::{Value, json};

const ROLE_IDENTITY: Kind = Kind { name: "AWSClusterRoleIdentity", ..POOL };

async fn delete_pool_and_wait(env: &TestEnvironment, name: &str) {
    env.delete(POOL, name).await;
    env.wait_until_deleted(POOL, name).await;
}

async fn start_with_role_creation() -> TestEnvironment {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--create-roles"])).await;
    env.aws.get_default_scope().add_cluster("other", "1.34");
    env
}

#[track_caller]
fn assert_role_intact(env: &TestEnvironment, role_name: &str) {
    assert!(get_role(env, role_name).is_object(), "role {role_name} was deleted");
    let policies = env.call_aws_out_of_band("iam", "ListAttachedRolePolicies", json!({"RoleName": role_name}));
    assert_eq!(policies["AttachedPolicies"].as_array().unwrap().len(), 3, "{policies}");
    assert_eq!(env.list_successful_requests("DetachRolePolicy"), [Value::Null; 0]);
}

#[tokio::test]
async fn new_pool_of_the_same_name_leaves_a_retained_template_unmodified() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", merge_json(build_managed_template_spec(), json!({"deletionPolicy": "Retain"})))
        .await;
    let retained_pool = env.wait_until_up_to_date("web").await;
    delete_pool_and_wait(&env, "web").await;
    let retained_id = &retained_pool["status"]["launchTemplateID"];
    let retained_name = get_launch_template(&env, retained_id)["LaunchTemplateName"].as_str().unwrap().to_owned();
    let call_index = env.aws.call_count();

    let spec = json!({"eksNodegroupName": "successor", "awsLaunchTemplate": {"sshKeyName": "second"}});
    env.create_standalone_pool("web", merge_json(spec.clone(), json!({"awsLaunchTemplate": {"name": retained_name}})))
        .await;
    env.wait_until_stalled("web", "TemplateNotOwned").await;
    delete_pool_and_wait(&env, "web").await;
    assert_no_mutations_since(&env, call_index);

    env.create_standalone_pool("web", spec).await;
    let template_id = env.wait_until_up_to_date("web").await["status"]["launchTemplateID"].take();
    let template_name = get_launch_template(&env, &template_id)["LaunchTemplateName"].take();
    let suffix = template_name.as_str().unwrap().strip_prefix(&format!("{retained_name}-"));
    assert_eq!(suffix.map(str::len), Some(5), "template name {template_name}");
    delete_pool_and_wait(&env, "web").await;

    assert_eq!(
        list_mutation_actions_since(&env, call_index),
        ["CreateLaunchTemplate", "CreateNodegroup", "DeleteNodegroup", "DeleteLaunchTemplate"]
    );
    assert_eq!(get_launch_template(&env, &template_id), Value::Null);
    assert_eq!(get_launch_template(&env, retained_id)["LatestVersionNumber"], 1);
    assert_nodes_kept(&env, &retained_pool);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Creates the same pool with `role_name` in two management clusters, for two EKS clusters. The first creates the role.
async fn start_pools_sharing_a_role(role_name: &str) -> (TestEnvironment, TestEnvironment) {
    let creator = start_with_role_creation().await;
    let user = start_second_management_cluster(&creator, &["--create-roles"]).await;
    creator.create_standalone_pool("web", json!({"roleName": role_name})).await;
    creator.wait_until_up_to_date("web").await;
    creator.close_predictions();
    user.create_standalone_pool("web", json!({"roleName": role_name, "eksClusterName": "other"})).await;
    user.wait_until_up_to_date("web").await;
    user.close_predictions();
    (creator, user)
}

#[tokio::test]
async fn deleting_a_pool_leaves_the_role_of_another_cluster_unmodified() {
    let role_name = "cross-cluster-user-nodes";
    let (creator, user) = start_pools_sharing_a_role(role_name).await;
    let call_index = user.aws.call_count();
    delete_pool_and_wait(&user, "web").await;
    assert_eq!(list_mutation_actions_since(&user, call_index), ["DeleteNodegroup"]);
    assert_role_intact(&user, role_name);

    // Its creator deletes the role once it is unused.
    delete_pool_and_wait(&creator, "web").await;
    assert_eq!(get_role(&creator, role_name), Value::Null);
    user.assert_invariants(ExpectedRollouts(0)).await;
    creator.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn deleting_a_pool_keeps_its_role_while_another_cluster_uses_it() {
    let role_name = "cross-cluster-creator-nodes";
    let (creator, user) = start_pools_sharing_a_role(role_name).await;
    delete_pool_and_wait(&creator, "web").await;
    assert_eq!(creator.get_nodegroup("web"), Value::Null);
    assert_role_intact(&creator, role_name);
    creator.assert_invariants(ExpectedRollouts(0)).await;
    user.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn pool_of_the_same_name_for_another_cluster_leaves_a_retained_role_unmodified() {
    let role_name = "retained-role-nodes";
    let env = start_with_role_creation().await;
    env.create_standalone_pool("web", json!({"roleName": role_name, "deletionPolicy": "Retain"})).await;
    env.wait_until_up_to_date("web").await;
    delete_pool_and_wait(&env, "web").await;
    let call_index = env.aws.call_count();

    env.create_standalone_pool("web", json!({"roleName": role_name, "eksClusterName": "other"})).await;
    env.wait_until_up_to_date("web").await;
    delete_pool_and_wait(&env, "web").await;
    assert_eq!(list_mutation_actions_since(&env, call_index), ["CreateNodegroup", "DeleteNodegroup"]);
    assert_role_intact(&env, role_name);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn role_owned_in_another_namespace_is_rejected_for_a_new_pool() {
    let role_name = "namespaced-nodes";
    let owner = start_with_role_creation().await;
    owner.create_standalone_pool("owner", json!({"roleName": role_name})).await;
    owner.wait_until_up_to_date("owner").await;
    let call_index = owner.aws.call_count();

    let options = EnvironmentOptions {
        shared_aws: Some(owner.aws.clone()),
        ..EnvironmentOptions::from_operator_args(&["--create-roles"])
    };
    let tenant = TestEnvironment::start_with(options).await;
    tenant.create_standalone_pool("tenant", json!({"roleName": role_name})).await;
    let message = tenant.wait_until_stalled("tenant", "RoleInvalid").await;
    assert_contains_all(&message, &[role_name, &format!("{}/owner", owner.namespace)]);
    tenant.assert_invariants(ExpectedRollouts(0)).await;
    assert_no_mutations_since(&owner, call_index);
    owner.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn pool_that_its_identity_rejects_does_not_block_an_adoption() {
    let nodegroup_name = "named-by-rejected-pool";
    let env = TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    env.create_unowned_nodegroup(nodegroup_name, json!({})).await;

    // One of CAPA's pools, in another namespace, names the same node group.
    let tenant = format!("{}-tenant", env.namespace);
    env.control_plane
        .add_cluster(&tenant, "demo", "demo", REGION, &env.aws.get_default_scope().get_network())
        .await
        .unwrap();
    let build_identity = |allowed_namespace: &str| {
        let role_arn = format!("arn:aws:iam::{ACCOUNT}:role/capa");
        ROLE_IDENTITY.build_object(
            &tenant,
            json!({"spec": {"roleARN": role_arn, "allowedNamespaces": {"list": [allowed_namespace]}}}),
        )
    };
    let identity_ref = json!({"spec": {"identityRef": {"kind": ROLE_IDENTITY.name, "name": tenant}}});
    let finalizers = json!({"finalizers": ["awsmanagedmachinepools.infrastructure.cluster.x-k8s.io"]});
    let machine = json!({"clusterName": "demo", "bootstrap": {"dataSecretName": ""}, "infrastructureRef": POOL.build_reference("capa")});
    for object in [
        build_identity(&tenant),
        CONTROL_PLANE.build_namespaced_object(&tenant, "demo-control-plane", identity_ref),
        POOL.build_namespaced_object(
            &tenant,
            "capa",
            json!({"metadata": finalizers, "spec": {"eksNodegroupName": nodegroup_name}}),
        ),
        MACHINE_POOL.build_namespaced_object(
            &tenant,
            "capa",
            json!({"spec": {"clusterName": "demo", "template": {"spec": machine}}}),
        ),
    ] {
        apply_external_object(&env, object).await;
    }
    let get_owner_kind = async || {
        let args =
            ["--namespace", &tenant, "get", POOL.name, "capa", "--output=jsonpath={.metadata.ownerReferences[0].kind}"];
        env.control_plane.run_kubectl(&args, "").await.unwrap().stdout
    };
    wait_until_equal("the owner of CAPA's pool", MACHINE_POOL.name.to_owned(), get_owner_kind).await;
    env.create_standalone_pool("adopter", json!({"eksNodegroupName": nodegroup_name, "adopt": true})).await;
    assert_contains_all(&env.wait_until_stalled("adopter", "NodegroupNotOwned").await, &[&format!("{tenant}/capa")]);
    assert_no_mutations_since(&env, 0);

    apply_external_object(&env, build_identity("elsewhere")).await;
    env.wait_until_up_to_date("adopter").await;
    assert!(list_mutations_since(&env, 0).iter().all(|call| call.action == "TagResource"));
    env.assert_invariants(ExpectedRollouts(0)).await;
}
