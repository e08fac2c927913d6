//! Accounts, roles and the operator's policy.

use sandbox::aws::{ACCOUNT, DEMO_TEMPLATE, OPERATOR_KEY, POD_IDENTITY_KEY, REGION, SimConfig};
use serde_json::json;

use crate::fixture::{TestAccount, assert_rejected, build_instant_config};

fn build_config_allowing(actions: &[&str]) -> SimConfig {
    let policy = json!({"Statement": [{"Effect": "Allow", "Action": actions, "Resource": "*"}]});
    SimConfig { policy: Some(policy), ..build_instant_config() }
}

#[tokio::test]
async fn creation_needs_the_implied_permissions() {
    let all = ["eks:*", "ec2:RunInstances", "ec2:Describe*", "iam:PassRole", "iam:GetRole", "iam:List*"];
    let cases = [
        ("own action", "eks:*", "perform: eks:CreateNodegroup"),
        ("IAM-1", "ec2:RunInstances", "not authorized to launch instances"),
        ("IAM-2", "iam:PassRole", "perform: iam:PassRole"),
        ("IAM-3", "iam:GetRole", "Failed to validate if SLR"),
        ("all granted", "", "CREATING"),
    ];
    for (rule, omitted, expected) in cases {
        let aws = TestAccount::start(build_config_allowing(
            &all.into_iter().filter(|action| *action != omitted).collect::<Vec<_>>(),
        ))
        .await;
        let request = aws.build_create_request(json!({"launchTemplate": {"id": DEMO_TEMPLATE}}));
        let (_, body) = aws.post_group(OPERATOR_KEY, "", request).await.unwrap();
        assert!(body.contains(expected), "{rule}: {body}");
    }
}

#[tokio::test]
async fn a_session_is_in_the_account_of_its_role_and_under_the_policy() {
    let aws = TestAccount::start(build_config_allowing(&["sts:AssumeRole"])).await;
    let assume = "Action=AssumeRole&RoleSessionName=test&RoleArn=arn:aws:iam::222222222222:role/guest";
    let with_id = format!("{assume}&ExternalId=word");
    assert_eq!(aws.send_query(OPERATOR_KEY, "sts", &with_id).await.0, 403);

    let condition = json!({"StringEquals": {"sts:ExternalId": "word"}});
    let trust = json!({"Statement": {"Effect": "Allow", "Action": "sts:AssumeRole", "Condition": condition}});
    let role = json!({"RoleName": "guest", "AssumeRolePolicyDocument": trust.to_string()});
    aws.sim.get_scope("222222222222", REGION).call("iam", "CreateRole", role).unwrap();
    assert_eq!(aws.send_query(OPERATOR_KEY, "sts", assume).await.0, 403);

    let (_, response) = aws.send_query(OPERATOR_KEY, "sts", &with_id).await;
    let key = &response[response.find("ASIA").unwrap()..][..20];
    assert!(aws.send_query(key, "sts", "Action=GetCallerIdentity").await.1.contains("<Account>222222222222<"));
    assert_eq!(aws.send_query(key, "ec2", "Action=DescribeSubnets").await.0, 403);
    assert_eq!(aws.send_query("AKIAOTHER", "ec2", "Action=DescribeSubnets").await.0, 200);
}

#[tokio::test]
async fn a_key_pair_and_session_tags_need_their_own_permissions() {
    let actions = ["eks:*", "ec2:DescribeSubnets", "iam:*", "sts:AssumeRole"];
    let aws = TestAccount::start(build_config_allowing(&actions)).await;
    let request = aws.build_create_request(json!({"remoteAccess": {"ec2SshKey": "ops"}}));
    assert!(aws.post_group(OPERATOR_KEY, "", request).await.unwrap().1.contains("ec2:DescribeKeyPairs"), "IAM-7");
    let assume = "Action=AssumeRole&RoleSessionName=test&RoleArn=arn:aws:iam::222222222222:role/guest";
    assert!(aws.send_query(POD_IDENTITY_KEY, "sts", assume).await.1.contains("sts:TagSession"), "IAM-8");
}

#[tokio::test]
async fn a_revoked_key_is_rejected() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.sim.revoke_access_key("AKIAGONE");
    assert!(aws.send_query("AKIAGONE", "ec2", "Action=DescribeSubnets").await.1.contains("AuthFailure"));
}

#[tokio::test]
async fn regions_are_isolated_and_have_their_partition() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.create_nodegroup(json!({})).unwrap();
    let china = aws.sim.get_scope("222222222222", "cn-north-1");
    let cluster = china.call("eks", "DescribeCluster", json!({"name": "demo"})).unwrap();
    assert_eq!(cluster["cluster"]["arn"], "arn:aws-cn:eks:cn-north-1:222222222222:cluster/demo");
    assert_eq!(china.call("eks", "ListNodegroups", json!({"clusterName": "demo"})).unwrap()["nodegroups"], json!([]));
}

#[tokio::test]
async fn instance_profiles_block_role_deletion_until_their_nodegroups_are_deleted() {
    let aws = TestAccount::start(build_instant_config()).await;
    let iam = |action| aws.scope.call("iam", action, json!({"RoleName": "nodes", "AssumeRolePolicyDocument": "{}"}));
    let role_arn = iam("CreateRole").unwrap()["Role"]["Arn"].take();
    let scopes = [aws.sim.get_default_scope(), aws.sim.get_scope(ACCOUNT, "eu-west-1")];
    let request = aws.build_create_request(json!({"clusterName": "other", "nodeRole": role_arn}));
    for scope in &scopes {
        scope.add_cluster("other", "1.34");
        scope.call("eks", "CreateNodegroup", request.clone()).unwrap();
    }
    for (scope, expected_count) in scopes.iter().zip([2, 1]) {
        let profiles = iam("ListInstanceProfilesForRole").unwrap()["InstanceProfiles"].take();
        assert_eq!(profiles.as_array().unwrap().len(), expected_count, "IAM-5");
        assert_eq!(profiles[0]["Roles"][0]["Arn"], role_arn);
        assert_rejected("IAM-6", iam("DeleteRole"), "DeleteConflict: Cannot delete entity, must remove roles");
        scope.call("eks", "DeleteNodegroup", request.clone()).unwrap();
    }
    iam("DeleteRole").unwrap();
}

#[tokio::test]
async fn a_cluster_without_an_api_server_refuses_connections() {
    let aws = TestAccount::start(build_instant_config()).await;
    let response = aws.call_eks("DescribeCluster", json!({})).unwrap();
    let port = response["cluster"]["endpoint"].as_str().unwrap().strip_prefix("https://127.0.0.1:").unwrap();
    let error = std::net::TcpStream::connect(format!("127.0.0.1:{port}")).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionRefused);
}
