//! The permissions that AWS checks besides those of the called action.

use crate::environment::{EnvironmentOptions, ExpectedRollouts, TestEnvironment, assert_contains_all};
use sandbox::aws::{ACCOUNT, POD_IDENTITY_KEY};
use serde_json::json;

/// IAM-7, IAM-8: EKS reads the key pair as the caller, and STS passes on the session tags of Pod Identity.
#[tokio::test]
async fn shipped_policy_allows_remote_access_through_a_role_under_pod_identity() {
    let flag = format!("--standalone-namespace={{namespace}}=arn:aws:iam::{ACCOUNT}:role/team");
    let mut options = EnvironmentOptions::from_operator_args(&[&flag]);
    options.env_vars.push(("AWS_ACCESS_KEY_ID".into(), POD_IDENTITY_KEY.into()));
    let env = TestEnvironment::start_with(options).await;
    let create_role = |actions: &[&str]| {
        let trust = json!({"Statement": [{"Effect": "Allow", "Action": actions, "Principal": {"AWS": ACCOUNT}}]});
        let request = json!({"RoleName": "team", "AssumeRolePolicyDocument": trust.to_string()});
        env.call_aws_out_of_band("iam", "CreateRole", request);
    };
    create_role(&["sts:AssumeRole"]);
    env.create_standalone_pool("web", json!({"remoteAccess": {"sshKeyName": "ops"}})).await;
    assert_contains_all(&env.wait_until_stalled("web", "AccessDenied").await, &["sts:TagSession", "role/team"]);

    env.call_aws_out_of_band("iam", "DeleteRole", json!({"RoleName": "team"}));
    create_role(&["sts:AssumeRole", "sts:TagSession"]);
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.get_nodegroup("web")["remoteAccess"]["ec2SshKey"], "ops");
    env.patch_pool_spec("web", json!({"scaling": {"desiredSize": 3}})).await;
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}
