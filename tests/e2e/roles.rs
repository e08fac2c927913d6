//! The node role and lifecycle hooks.

use crate::environment::{
    EnvironmentOptions, ExpectedRollouts, POOL, TestEnvironment, assert_contains_all, wait_until_equal,
};
use sandbox::aws::ACCOUNT;
use serde_json::{Value, json};

const EXTRA_POLICY_ARN: &str = "arn:aws:iam::aws:policy/AmazonSSMManagedInstanceCore";

fn get_role(env: &TestEnvironment, name: &str) -> Value {
    env.aws.get_default_scope().call("iam", "GetRole", json!({"RoleName": name})).unwrap_or_default()["Role"].clone()
}

fn list_attached_policies(env: &TestEnvironment, name: &str) -> String {
    env.call_aws_out_of_band("iam", "ListAttachedRolePolicies", json!({"RoleName": name})).to_string()
}

#[tokio::test]
async fn unowned_role_is_never_modified() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("missing", json!({"roleName": "absent"})).await;
    assert_contains_all(&env.wait_until_stalled("missing", "RoleInvalid").await, &["absent", "--create-roles"]);
    env.create_standalone_pool("web", json!({"roleAdditionalPolicies": [EXTRA_POLICY_ARN]})).await;
    env.wait_until_up_to_date("web").await;
    assert_contains_all(
        &env.wait_for_condition_reason("web", "Warning", "NoEffect").await,
        &["spec.roleAdditionalPolicies"],
    );
    assert_eq!(env.list_mutation_actions(), ["CreateNodegroup"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn owned_role_is_created_updated_and_deleted() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&[
        "--create-roles",
        "--allow-additional-policies",
    ]))
    .await;
    let name = "demo-web_nodegroup-iam-service-role";
    env.create_pool_with_machine_pool(
        "web",
        json!({"rolePath": "/nodes/", "rolePermissionsBoundary": EXTRA_POLICY_ARN, "roleAdditionalPolicies": [EXTRA_POLICY_ARN]}),
        json!({}),
    )
    .await;
    assert_eq!(env.wait_until_up_to_date("web").await["spec"]["roleName"], name);
    assert_eq!(env.get_nodegroup("web")["nodeRole"], format!("arn:aws:iam::{ACCOUNT}:role/nodes/{name}"));
    assert_eq!(get_role(&env, name)["PermissionsBoundary"]["PermissionsBoundaryArn"], EXTRA_POLICY_ARN);
    assert_contains_all(
        &list_attached_policies(&env, name),
        &["AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", EXTRA_POLICY_ARN],
    );
    env.patch_pool_spec(
        "web",
        json!({"rolePermissionsBoundary": null, "roleAdditionalPolicies": null, "additionalTags": {"cost": "1"}}),
    )
    .await;
    env.wait_until_up_to_date("web").await;
    assert!(
        !list_attached_policies(&env, name).contains(EXTRA_POLICY_ARN)
            && get_role(&env, name)["PermissionsBoundary"].is_null()
    );
    assert_contains_all(&get_role(&env, name)["Tags"].to_string(), &["cost"]);
    env.delete(POOL, "web").await;
    env.wait_until_deleted(POOL, "web").await;
    assert!(get_role(&env, name).is_null());
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn owned_role_is_kept_while_another_nodegroup_uses_it() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&[
        "--create-roles",
        "--allow-additional-policies",
    ]))
    .await;
    // The role is also used by a retained node group that no pool manages.
    for (pool, policy) in [("owner", "Delete"), ("guest", "Retain")] {
        env.create_standalone_pool(pool, json!({"roleName": "shared-nodes", "deletionPolicy": policy})).await;
        env.wait_until_up_to_date(pool).await;
    }
    for pool in ["guest", "owner"] {
        env.delete(POOL, pool).await;
        env.wait_until_deleted(POOL, pool).await;
    }
    assert_contains_all(&list_attached_policies(&env, "shared-nodes"), &["AmazonEKSWorkerNodePolicy"]);
    env.wait_for_event("owner", "NoEffect", "node group guest uses it").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn policy_arns_use_the_partition_of_the_region() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&[
        "--create-roles",
        "--allow-additional-policies",
    ]))
    .await;
    env.create_standalone_pool("china", json!({"region": "cn-north-1"})).await;
    env.wait_until_up_to_date("china").await;
    assert_eq!(
        env.list_successful_requests("AttachRolePolicy").pop().unwrap()["PolicyArn"],
        "arn:aws-cn:iam::aws:policy/AmazonEKS_CNI_Policy"
    );
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn lifecycle_hooks_are_applied_and_only_owned_hooks_are_removed() {
    let env = TestEnvironment::start().await;
    let build_hook = |timeout: &str| json!({"name": "drain", "lifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING", "heartbeatTimeout": timeout});
    env.create_standalone_pool("web", json!({"lifecycleHooks": [build_hook("5m0s")]})).await;
    env.wait_until_up_to_date("web").await;
    let asg_name = env.get_auto_scaling_group("web")["AutoScalingGroupName"].clone();
    let unowned_hook = json!({"AutoScalingGroupName": asg_name, "LifecycleHookName": "unowned", "LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"});
    env.call_aws_out_of_band("autoscaling", "PutLifecycleHook", unowned_hook);
    let list_hooks = || {
        env.call_aws_out_of_band("autoscaling", "DescribeLifecycleHooks", json!({"AutoScalingGroupName": asg_name}))["LifecycleHooks"]
            .as_array()
            .unwrap()
            .clone()
    };
    let get_timeout = async || {
        list_hooks()
            .iter()
            .find(|hook| hook["LifecycleHookName"] == "drain")
            .map(|hook| hook["HeartbeatTimeout"].clone())
    };
    for (spec, expected) in [
        (json!([build_hook("300s")]), Some(json!(300))),
        (json!([build_hook("10m")]), Some(json!(600))),
        (Value::Null, None),
    ] {
        env.patch_pool_spec("web", json!({"lifecycleHooks": spec})).await;
        env.wait_until_up_to_date("web").await;
        wait_until_equal("HeartbeatTimeout", expected, get_timeout).await;
    }
    assert_eq!(list_hooks().len(), 3);
    assert_eq!(
        env.list_mutation_actions(),
        ["CreateNodegroup", "PutLifecycleHook", "PutLifecycleHook", "DeleteLifecycleHook"]
    );
    env.assert_invariants(ExpectedRollouts(0)).await;
}
