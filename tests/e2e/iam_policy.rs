//! The shipped IAM policies grant only what the operator calls.
//!
//! The simulator denies what the policies lack, so every other scenario shows that they are sufficient.

use crate::environment::{EnvironmentOptions, POOL, TestEnvironment};
use sandbox::{aws::ACCOUNT, load_shipped_policy};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// AWS requires these of the caller of another action. EKS launches the template, reads the key pair and the VPC,
/// passes the node role and creates its own role. STS passes on the session tags of Pod Identity.
const IMPLIED_ACTIONS: [&str; 6] = [
    "ec2:RunInstances",
    "ec2:DescribeKeyPairs",
    "ec2:DescribeVpcs",
    "iam:PassRole",
    "iam:CreateServiceLinkedRole",
    "sts:TagSession",
];
const MANAGED_POLICY: &str = "arn:aws:iam::aws:policy/AmazonSSMManagedInstanceCore";

pub fn list_actions(policy: &Value) -> BTreeSet<String> {
    let actions = policy["Statement"].as_array().unwrap().iter().flat_map(|statement| match &statement["Action"] {
        Value::Array(actions) => actions.as_slice(),
        action => std::slice::from_ref(action),
    });
    actions.map(|action| action.as_str().unwrap().to_owned()).collect()
}

/// A new action in a policy needs a step here that makes the operator call it.
#[tokio::test]
async fn every_granted_action_is_called() {
    let identity = format!("--standalone-namespace={{namespace}}=arn:aws:iam::{ACCOUNT}:role/operator");
    let args = ["--create-roles", "--allow-additional-policies", &identity];
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&args)).await;
    let statement = json!({"Effect": "Allow", "Principal": {"AWS": ACCOUNT}, "Action": "sts:AssumeRole"});
    let trust_policy = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
    let role = json!({"RoleName": "operator", "AssumeRolePolicyDocument": trust_policy});
    env.call_aws_out_of_band("iam", "CreateRole", role);
    env.aws.get_default_scope().add_security_group("shared", &[("team", "web")]);
    let template = json!({
        "ami": {"eksLookupType": "AmazonLinux2023"},
        "instanceType": "m5.large",
        "placement": {"groupName": "spread"},
        "capacityReservationId": "cr-0123456789abcdef0",
        "additionalSecurityGroups": [{"filters": [{"name": "tag:team", "values": ["web"]}]}],
    });
    env.create_standalone_pool("web", json!({"awsLaunchTemplate": template, "roleName": "web-nodes"})).await;
    let pool = env.wait_until_up_to_date("web").await;

    let hooks = json!([{"name": "drain", "lifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}]);
    let optional_settings = json!({
        "labels": {"team": "web"},
        "additionalTags": {"cost-center": "42"},
        "lifecycleHooks": hooks,
        "rolePermissionsBoundary": MANAGED_POLICY,
    });
    let removal = Value::from_iter(optional_settings.as_object().unwrap().keys().map(|field| (field, Value::Null)));
    for spec in [optional_settings.clone(), removal] {
        env.patch_pool_spec("web", spec).await;
        env.wait_until_up_to_date("web").await;
    }

    // The next version makes the operator prune these, and the lost response makes it list the updates.
    for index in 0..5 {
        let template_id = pool["status"]["launchTemplateID"].as_str().unwrap();
        env.create_template_version(template_id, json!({"KeyName": format!("unused-{index}")}));
    }
    env.inject_fault("UpdateNodegroupVersion", "LostResponse", 1);
    env.patch_pool_spec("web", json!({"awsLaunchTemplate": {"sshKeyName": "ops"}})).await;
    env.wait_until_up_to_date("web").await;
    env.delete(POOL, "web").await;
    env.wait_until_deleted(POOL, "web").await;

    let called_actions = env.aws.list_calls().into_iter().map(|call| format!("{}:{}", call.service, call.action));
    let needed_actions: BTreeSet<_> = called_actions.chain(IMPLIED_ACTIONS.map(String::from)).collect();
    let mismatches: Vec<_> =
        list_actions(&load_shipped_policy()).symmetric_difference(&needed_actions).cloned().collect();
    assert!(mismatches.is_empty(), "granted and not called, or called and not granted: {mismatches:?}");
}
