//! Launch templates that the operator creates and owns.

use crate::{
    byo::build_byo_template_spec,
    environment::{EnvironmentOptions, ExpectedRollouts, POOL, TestEnvironment, assert_contains_all, wait_until_equal},
};
use serde_json::{Value, json};

fn build_template_spec(fields: Value) -> Value {
    json!({"awsLaunchTemplate": fields})
}

fn list_template_versions(env: &TestEnvironment, name: &str) -> Vec<i64> {
    let response = env
        .aws
        .get_default_scope()
        .call("ec2", "DescribeLaunchTemplateVersions", json!({"LaunchTemplateName": name}))
        .unwrap_or_default();
    let mut numbers: Vec<_> = response["LaunchTemplateVersions"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|version| version["VersionNumber"].as_i64().unwrap())
        .collect();
    numbers.sort();
    numbers
}

/// Regression test for reports R10, R11.
#[tokio::test]
async fn every_spec_field_reaches_the_launch_template() {
    let env = TestEnvironment::start().await;
    let (aws, network) = (env.aws.get_default_scope(), env.aws.get_default_scope().get_network());
    let (by_id, by_tag) = (aws.add_security_group("one", &[]), aws.add_security_group("two", &[("team", "a")]));
    let fields = json!({
        "ami": {"eksLookupType": "AmazonLinux2023"},
        "instanceType": "m7g.large",
        "sshKeyName": "ops",
        "rootVolume": {"size": 50, "type": "gp3", "iops": 4000, "throughput": 250},
        "nonRootVolumes": [{"deviceName": "/dev/xvdb", "size": 100, "encryptionKey": "alias/nodes"}],
        "additionalSecurityGroups": [{"id": by_id}, {"filters": [{"name": "tag:team", "values": ["a"]}]}],
        "capacityReservationId": "cr-0123456789abcdef0",
        "instanceMetadataOptions": {"httpProtocolIpv6": "enabled"},
        "enclaveOptions": {"enabled": true},
        "privateDnsName": {"hostnameType": "resource-name", "enableResourceNameDnsARecord": true},
    });
    env.create_pool_with_machine_pool("web", build_template_spec(fields), json!({})).await;
    env.wait_until_up_to_date("web").await;
    let mut data = env.get_launch_template_data("web");
    assert_eq!(data["ImageId"], env.get_recommended_ami_parameter("1.34/amazon-linux-2023/arm64/standard", "image_id"));
    let volumes = json!([
        {"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 50, "VolumeType": "gp3", "Iops": 4000, "Throughput": 250, "Encrypted": true, "DeleteOnTermination": true}},
        {"DeviceName": "/dev/xvdb", "Ebs": {"VolumeSize": 100, "KmsKeyId": "alias/nodes", "Encrypted": true, "DeleteOnTermination": true}},
    ]);
    assert_eq!(data["BlockDeviceMappings"], volumes);
    let groups =
        [network.cluster_security_group, network.node_security_group, network.additional_security_group, by_id, by_tag];
    assert_contains_all(&data["SecurityGroupIds"].to_string(), &groups.each_ref().map(String::as_str));
    data["MetadataOptions"].as_object_mut().unwrap().remove("State");
    let metadata = json!({"HttpEndpoint": "enabled", "HttpTokens": "required", "HttpPutResponseHopLimit": 2, "InstanceMetadataTags": "disabled", "HttpProtocolIpv6": "enabled"});
    assert_eq!(data["MetadataOptions"], metadata);
    assert_eq!(
        data["PrivateDnsNameOptions"],
        json!({"HostnameType": "resource-name", "EnableResourceNameDnsARecord": true})
    );
    assert_eq!((&data["KeyName"], &data["EnclaveOptions"]["Enabled"]), (&json!("ops"), &json!(true)));
    assert_contains_all(&data["CapacityReservationSpecification"].to_string(), &["cr-0123456789abcdef0"]);
    assert_contains_all(&env.get_user_data("web"), &["kind: NodeConfig", "172.20.0.0/16"]);
    assert_eq!(env.list_mutation_actions(), ["CreateLaunchTemplate", "CreateNodegroup"]);
    assert_eq!(list_template_versions(&env, "demo-control-plane-web"), [1]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for report R48. LT-10: EKS rejects spot market options in a template. CR-10: a capacity block needs
/// its market type there.
#[tokio::test]
async fn spot_and_capacity_block_are_sent_as_eks_requires() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool(
        "spot",
        json!({"instanceTypes": ["m5.large", "m5a.large"], "awsLaunchTemplate": {"spotMarketOptions": {}}}),
    )
    .await;
    let block = json!({"marketType": "CapacityBlock", "capacityReservationId": "cr-0123456789abcdef0", "instanceType": "p5.48xlarge"});
    env.create_standalone_pool("block", build_template_spec(block)).await;
    env.wait_until_up_to_date("spot").await;
    env.wait_until_up_to_date("block").await;
    let spot = env.get_launch_template_data("spot");
    assert!(
        ["InstanceMarketOptions", "ImageId", "InstanceType", "SecurityGroupIds"]
            .iter()
            .all(|field| spot[field].is_null()),
        "{spot}"
    );
    assert_eq!(
        (&env.get_nodegroup("spot")["capacityType"], &env.get_nodegroup("block")["capacityType"]),
        (&json!("SPOT"), &json!("CAPACITY_BLOCK"))
    );
    assert_eq!(env.get_launch_template_data("block")["InstanceMarketOptions"]["MarketType"], "capacity-block");
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for reports R2, R4.
#[tokio::test]
async fn looked_up_ami_changes_only_on_request() {
    let env = TestEnvironment::start().await;
    env.aws.get_default_scope().set_cluster_version("demo", "1.33");
    env.create_standalone_pool(
        "web",
        json!({"version": "1.33", "awsLaunchTemplate": {"ami": {"eksLookupType": "AmazonLinux2023"}}}),
    )
    .await;
    env.wait_until_up_to_date("web").await;
    let first_ami = env.get_launch_template_data("web")["ImageId"].clone();
    env.aws.get_default_scope().publish_amis();
    let newer_ami = env.get_recommended_ami_parameter("1.33/amazon-linux-2023/x86_64/standard", "image_id");
    env.wait_until_up_to_date_with("web", |status| status["available"]["ami"] == newer_ami).await;

    env.patch_pool_spec(
        "web",
        json!({"additionalTags": {"cost": "1"}, "taints": [{"key": "a", "effect": "NoSchedule"}]}),
    )
    .await;
    env.wait_until_up_to_date("web").await;
    assert_contains_all(&env.wait_for_condition_reason("web", "Warning", "AwaitsNextRoll").await, &["cost", "taints"]);
    assert_eq!(list_template_versions(&env, "demo-web"), [1]);

    env.patch_pool_spec("web", build_template_spec(json!({"sshKeyName": "ops"}))).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.get_launch_template_data("web")["ImageId"], first_ami);
    assert_contains_all(&env.get_launch_template_data("web")["TagSpecifications"].to_string(), &["cost"]);
    assert_contains_all(&env.get_user_data("web"), &["--register-with-taints=a=:NoSchedule"]);

    env.patch_pool_spec("web", json!({"rollout": {"amiUpdates": "Automatic"}})).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.get_launch_template_data("web")["ImageId"], newer_ami);
    env.aws.get_default_scope().set_cluster_version("demo", "1.34");
    env.patch_pool_spec("web", json!({"version": "1.34"})).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.get_launch_template_data("web")["ImageId"], env.get_al2023_image_id());
    env.assert_invariants(ExpectedRollouts(3)).await;
}

#[tokio::test]
async fn ami_is_looked_up_by_name() {
    let env = TestEnvironment::start().await;
    env.aws.get_default_scope().add_image("ami-00000000000000001", "baked-al2023-1.34-1", "x86_64", "111122223333");
    env.aws.get_default_scope().add_image("ami-00000000000000002", "baked-al2023-1.34-1", "arm64", "111122223333");
    let lookup = json!({"imageLookupOrg": "111122223333", "imageLookupFormat": "baked-{{.BaseOS}}-{{.K8sVersion}}-*", "imageLookupBaseOS": "none"});
    env.create_standalone_pool("web", build_template_spec(lookup)).await;
    assert_contains_all(&env.wait_until_stalled("web", "ImageInvalid").await, &["baked-none-1.34-*"]);
    env.patch_pool_spec("web", build_template_spec(json!({"imageLookupBaseOS": "al2023"}))).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.get_launch_template_data("web")["ImageId"], "ami-00000000000000001");
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn old_versions_are_pruned_and_the_template_is_deleted_after_the_nodegroup() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--retry-backoff=1h"])).await;
    env.create_standalone_pool("web", build_template_spec(json!({"sshKeyName": "1"}))).await;
    env.wait_until_up_to_date("web").await;
    env.patch_pool_spec("web", build_template_spec(json!({"sshKeyName": "2"}))).await;
    env.wait_until_up_to_date("web").await;
    env.inject_fault("UpdateNodegroupVersion", "NodeCreationFailure", 5);
    for key in 3..=7 {
        env.patch_pool_spec("web", build_template_spec(json!({"sshKeyName": key.to_string()}))).await;
        env.wait_for_up_to_date_reason("web", "RetryBackoff").await;
    }
    // The default version, the version in use and the newest versions remain.
    assert_eq!(list_template_versions(&env, "demo-web"), [1, 2, 4, 5, 6, 7]);
    env.patch_pool_spec("web", build_template_spec(json!({"sshKeyName": "2"}))).await;
    env.wait_until_up_to_date("web").await;

    env.delete(POOL, "web").await;
    env.wait_until_deleted(POOL, "web").await;
    assert!(env.list_mutation_actions().ends_with(&["DeleteNodegroup".into(), "DeleteLaunchTemplate".into()]));
    assert_eq!(list_template_versions(&env, "demo-web"), [0; 0]);
    env.assert_invariants(ExpectedRollouts(6)).await;
}

/// Regression test for report R15.
#[tokio::test]
async fn unowned_template_with_the_same_name_is_not_adopted() {
    let env = TestEnvironment::start().await;
    env.create_byo_template("existing", &[json!({"KeyName": "ops"})]);
    env.create_standalone_pool("web", build_template_spec(json!({"name": "existing"}))).await;
    env.wait_until_stalled("web", "TemplateNotOwned").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for report R15.
#[tokio::test]
async fn managed_template_is_recreated_only_before_use_and_never_shared() {
    let env = TestEnvironment::start().await;
    // The template is deleted out of band before the node group exists.
    env.inject_fault("CreateNodegroup", "AccessDenied", 10_000);
    env.create_standalone_pool("web", build_template_spec(json!({"name": "owned"}))).await;
    assert_contains_all(&env.wait_until_stalled("web", "AccessDenied").await, &["eks:CreateNodegroup"]);
    env.call_aws_out_of_band("ec2", "DeleteLaunchTemplate", json!({"LaunchTemplateName": "owned"}));
    wait_until_equal("the CreateLaunchTemplate count", 2, async || {
        env.list_successful_requests("CreateLaunchTemplate").len()
    })
    .await;
    env.aws.clear_faults();
    let id = env.wait_until_up_to_date("web").await["status"]["launchTemplateID"].as_str().unwrap().to_owned();

    env.create_standalone_pool("same-name", build_template_spec(json!({"name": "owned"}))).await;
    env.create_standalone_pool("same-id", build_byo_template_spec(&id, 1)).await;
    for name in ["same-name", "same-id"] {
        assert_contains_all(
            &env.wait_until_stalled(name, "TemplateNotOwned").await,
            &[&format!("pool {}/web", env.namespace)],
        );
        env.delete(POOL, name).await;
    }
    assert_eq!(list_template_versions(&env, "owned"), [1]);
    env.call_aws_out_of_band("ec2", "DeleteLaunchTemplate", json!({"LaunchTemplateName": "owned"}));
    assert_contains_all(&env.wait_until_stalled("web", "TemplateNotFound").await, &[&id]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}
