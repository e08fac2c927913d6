//! Launch template, IAM and STS calls against unmodified moto, an independent AWS emulator.
//!
//! moto has neither Auto Scaling groups for node groups nor version updates, so the pool never becomes up to date.

use crate::environment::{
    EnvironmentOptions, POOL, TestEnvironment, assert_contains_all,
    aws_cli::{AwsCli, build_python_command},
    wait_until, wait_until_equal,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use sandbox::CommandOutput;
use serde_json::json;
use std::{
    net::TcpListener,
    process::{Command, Stdio},
};

#[tokio::test]
async fn templates_and_roles_are_created_versioned_and_deleted() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut server = tokio::process::Command::from(build_python_command("moto_server"));
    server.args(["-H", "127.0.0.1", "-p", &port.to_string()]).env("MOTO_IAM_LOAD_MANAGED_POLICIES", "true");
    let _server = server.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    wait_until("moto", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await).await;
    let endpoint = format!("http://127.0.0.1:{port}");
    let aws = AwsCli::Endpoint(endpoint.clone());
    let subnet = aws.run(&["ec2", "describe-subnets", "--query", "Subnets[0]"]).await.unwrap();
    let subnet_id = subnet["SubnetId"].as_str().unwrap();
    let role = "arn:aws:iam::123456789012:role/team";
    // moto echoes the network settings, and the AWS CLI cannot send the VPC that EKS would fill in.
    let cluster = json!({"name": "demo", "version": "1.34", "roleArn": role, "resourcesVpcConfig": {"subnetIds": [subnet_id], "vpcId": subnet["VpcId"]}});
    let mut curl = Command::new("curl");
    curl.args([
        "-fsS",
        "--noproxy",
        "*",
        "--aws-sigv4",
        "aws:amz:us-east-1:eks",
        "--user",
        "AKIAPERSON:sandbox",
        "--json",
        "@-",
    ]);
    curl.arg(format!("{endpoint}/clusters"));
    CommandOutput::run_command(curl, &cluster.to_string()).await.unwrap().into_stdout().unwrap();

    let mut options = EnvironmentOptions::from_operator_args(&[
        "--create-roles",
        "--poll=2s",
        "--aws-timeout=8s",
        "--consistency-window=24s",
        &format!("--standalone-namespace={{namespace}}={role}"),
    ]);
    options.env_vars = vec![("AWS_ENDPOINT_URL".into(), endpoint)];
    let mut env = TestEnvironment::start_with(options).await;
    let template = json!({"instanceType": "m5.large", "rootVolume": {"size": 40, "type": "gp3"}, "userData": {"script": "echo hello"}});
    env.create_standalone_pool("web", json!({"subnetIDs": [subnet_id], "roleName": "moto-nodes", "additionalTags": {"cost": "1"}, "awsLaunchTemplate": template})).await;
    env.wait_until_pool_matches("web", "a node group", |pool| pool["status"]["nodegroup"]["state"] == "ACTIVE").await;
    let describe_args = [
        "ec2",
        "describe-launch-template-versions",
        "--launch-template-name",
        "demo-web",
        "--query",
        "LaunchTemplateVersions[].LaunchTemplateData",
    ];
    let data = &aws.run(&describe_args).await.unwrap()[0];
    assert_eq!(
        (&data["InstanceType"], &data["MetadataOptions"]["HttpTokens"]),
        (&json!("m5.large"), &json!("required"))
    );
    assert_eq!(data["BlockDeviceMappings"][0]["Ebs"]["Encrypted"], true);
    assert_contains_all(
        &String::from_utf8(BASE64_STANDARD.decode(data["UserData"].as_str().unwrap()).unwrap()).unwrap(),
        &["echo hello"],
    );
    let policies = aws.run(&["iam", "list-attached-role-policies", "--role-name", "moto-nodes"]).await.unwrap();
    assert_contains_all(&policies.to_string(), &["AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy"]);

    // After a restart the operator reads the version back from moto, and must find no difference.
    env.operator.restart().await.unwrap();
    env.wait_for_reconciles(2).await;
    assert!(env.get(POOL, "web").await["status"]["pending"].is_null());
    aws.run(&["ec2", "create-key-pair", "--key-name", "ops"]).await.unwrap();
    env.patch_pool_spec("web", json!({"awsLaunchTemplate": {"sshKeyName": "ops"}})).await;
    wait_until_equal("the KeyName of template version 2", json!("ops"), async || {
        aws.run(&describe_args).await.unwrap()[1]["KeyName"].clone()
    })
    .await;

    env.delete(POOL, "web").await;
    env.wait_until_deleted(POOL, "web").await;
    let error = aws.run(&describe_args).await.unwrap_err().to_string();
    assert_contains_all(&error, &["InvalidLaunchTemplateName.NotFoundException"]);
    assert_contains_all(
        &aws.run(&["iam", "get-role", "--role-name", "moto-nodes"]).await.unwrap_err().to_string(),
        &["NoSuchEntity"],
    );
}
