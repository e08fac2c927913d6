//! The endpoint, EKS tokens, access entries and the shipped ClusterRole.

use std::process::Command;
use std::time::Duration;

use base64::prelude::*;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::core::v1::{Node, Secret};
use kube::api::{Api, ListParams, PostParams};
use kube::config::Kubeconfig;
use sandbox::aws::{ACCOUNT, ADMIN_KEY, NODE_ROLE, OPERATOR_KEY, REGION, SECRET_KEY};
use sandbox::workload::Connectivity;
use sandbox::{CommandOutput, find_tool};
use serde_json::{Value, json};

use crate::fixture::TestCluster;

async fn get_token_from_aws_cli(cluster: &TestCluster, access_key: &str, args: &[&str]) -> String {
    let mut command = Command::new(find_tool("aws").unwrap());
    command.env_clear().args(["eks", "get-token"]).args(args).envs([
        ("HOME", cluster.workload.directory().to_str().unwrap()),
        ("AWS_ENDPOINT_URL", &cluster.simulator.endpoint()),
        ("AWS_DEFAULT_REGION", REGION),
        ("AWS_ACCESS_KEY_ID", access_key),
        ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    let credential: Value =
        CommandOutput::run_command(command, "").await.unwrap().into_stdout().unwrap().parse().unwrap();
    credential["status"]["token"].as_str().unwrap().to_owned()
}

/// The username that the API server gives `token`, or the HTTP status with which it rejects it.
async fn get_username(cluster: &TestCluster, token: &str) -> Result<String, u16> {
    let reviews = Api::<SelfSubjectReview>::all(cluster.workload.create_client_with_token(token).await.unwrap());
    match reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await {
        Ok(review) => Ok(review.status.unwrap().user_info.unwrap().username.unwrap()),
        Err(kube::Error::Api(status)) => Err(status.code),
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test]
async fn aws_cli_tokens_authenticate_through_access_entries() {
    let cluster = TestCluster::start().await;
    let token = get_token_from_aws_cli(&cluster, OPERATOR_KEY, &["--cluster-name=demo"]).await;
    assert_eq!(get_username(&cluster, &token).await, Ok(format!("arn:aws:iam::{ACCOUNT}:user/ekspool")));
    let client = cluster.workload.create_client_with_token(&token).await.unwrap();
    Api::<Node>::all(client.clone()).list(&ListParams::default()).await.unwrap();
    let error = Api::<Secret>::all(client).list(&ListParams::default()).await.unwrap_err();
    assert!(matches!(&error, kube::Error::Api(status) if status.is_forbidden()), "{error}");

    let other_cluster_token = get_token_from_aws_cli(&cluster, OPERATOR_KEY, &["--cluster-name=other"]).await;
    assert_eq!(get_username(&cluster, &other_cluster_token).await, Err(401));

    let role_arn = format!("arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}");
    let args = ["--cluster-name=demo", "--role-arn", &role_arn];
    let token_without_entry = get_token_from_aws_cli(&cluster, ADMIN_KEY, &args).await;
    assert_eq!(get_username(&cluster, &token_without_entry).await, Err(401));
    cluster.call_eks("CreateAccessEntry", "", json!({"principalArn": role_arn}));
    let session_token = get_token_from_aws_cli(&cluster, ADMIN_KEY, &args).await;
    let session_arn = format!("arn:aws:sts::{ACCOUNT}:assumed-role/{NODE_ROLE}/EKSGetTokenAuth");
    assert_eq!(get_username(&cluster, &session_token).await, Ok(session_arn));
}

#[tokio::test]
async fn invalid_tokens_are_rejected() {
    let cluster = TestCluster::start().await;
    let create_token = |access_key, age_minutes: u64| {
        cluster.workload.create_eks_token(access_key, Timestamp::now() - Duration::from_secs(60 * age_minutes))
    };
    let valid_token = create_token(ADMIN_KEY, 10);
    assert!(get_username(&cluster, &valid_token).await.is_ok());

    let url = BASE64_URL_SAFE_NO_PAD.decode(valid_token.strip_prefix("k8s-aws-v1.").unwrap()).unwrap();
    let url_without_header = String::from_utf8(url).unwrap().replace("%3Bx-k8s-aws-id", "");
    cluster.simulator.revoke_access_key("AKIAREVOKED");
    cluster.call_eks("DeleteAccessEntry", "", json!({"principalArn": format!("arn:aws:iam::{ACCOUNT}:user/ekspool")}));
    for (case, token) in [
        ("expired", create_token(ADMIN_KEY, 16)),
        ("revoked key", create_token("AKIAREVOKED", 0)),
        ("deleted access entry", create_token(OPERATOR_KEY, 0)),
        ("unsigned header", format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url_without_header))),
        ("not base64", "k8s-aws-v1.?".to_owned()),
    ] {
        assert_eq!(get_username(&cluster, &token).await, Err(401), "{case}");
    }
}

#[tokio::test]
async fn the_described_endpoint_follows_the_connectivity_setting() {
    let cluster = TestCluster::start().await;
    let described = cluster.call_eks("DescribeCluster", "", json!({}))["cluster"].take();
    let secret = cluster.workload.build_kubeconfig_secret("default", "demo", cluster.workload.admin_token()).unwrap();
    let kubeconfig = Kubeconfig::from_yaml(secret["stringData"]["value"].as_str().unwrap()).unwrap();
    let server = kubeconfig.clusters[0].cluster.as_ref().unwrap();
    assert_eq!(described["endpoint"], json!(server.server));
    assert_eq!(described["certificateAuthority"]["data"], json!(server.certificate_authority_data));

    let client = cluster.workload.create_client_with_token(cluster.workload.admin_token()).await.unwrap();
    client.apiserver_version().await.unwrap();
    cluster.workload.set_connectivity(Connectivity::Disconnected);
    client.apiserver_version().await.unwrap_err();
    cluster.client.apiserver_version().await.unwrap();
    cluster.workload.set_connectivity(Connectivity::Unresponsive);
    tokio::time::timeout(Duration::from_millis(300), client.apiserver_version()).await.unwrap_err();
    cluster.workload.set_connectivity(Connectivity::Reachable);
    client.apiserver_version().await.unwrap();
}
