//! Pools with a user-provided (BYO) launch template.

use crate::environment::{
    ExpectedRollouts, MACHINE_POOL, POOL, TestEnvironment, assert_contains_all, get_condition, merge_json,
    wait_until_equal,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::{Value, json};

pub fn build_byo_template_spec(template: &str, version: i64) -> Value {
    json!({"awsLaunchTemplate": {"id": template, "versionNumber": version}})
}

fn encode_node_config(env: &TestEnvironment) -> String {
    BASE64_STANDARD.encode(env.build_node_config())
}

/// Regression test for reports R18, R19, R33, R40.
#[tokio::test]
async fn create_rollout_and_delete_do_not_modify_the_template() {
    let env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 3), json!({})).await;
    let pool = env.wait_until_up_to_date("web").await;
    assert_eq!(
        env.list_successful_requests("CreateNodegroup")[0]["launchTemplate"],
        json!({"id": DEMO_TEMPLATE, "version": "3"})
    );
    assert_eq!(pool["status"]["initialization"]["provisioned"], true);
    let provider_ids = pool["spec"]["providerIDList"].clone();
    wait_until_equal("the MachinePool's providerIDList", provider_ids, async || {
        env.get(MACHINE_POOL, "web").await["spec"]["providerIDList"].clone()
    })
    .await;
    let operator_fields = pool["metadata"]["managedFields"]
        .as_array()
        .unwrap()
        .iter()
        .find(|entry| entry["manager"] == "ekspool" && entry["subresource"].is_null());
    assert_eq!(operator_fields.unwrap()["fieldsV1"]["f:spec"], json!({"f:providerIDList": {}, "f:roleName": {}}));

    // A rollout of a template version keeps the AMI release, although a newer one is published.
    let release = env.get_nodegroup("web")["releaseVersion"].clone();
    env.aws.get_default_scope().publish_amis();
    for version in [4, 2] {
        env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, version)).await;
        let pool = env.wait_until_up_to_date("web").await;
        assert_eq!(pool["status"]["update"]["state"], "Successful");
        let rollout_request = env.list_rollout_requests().pop().unwrap();
        assert_eq!(rollout_request["launchTemplate"], json!({"id": DEMO_TEMPLATE, "version": version.to_string()}));
        assert_eq!((&rollout_request["version"], &rollout_request["releaseVersion"]), (&json!("1.34"), &release));
    }
    env.wait_for_event("web", "Rolling", "launchTemplate.version: 3 -> 4").await;

    env.delete(MACHINE_POOL, "web").await;
    env.wait_until_deleted(MACHINE_POOL, "web").await;
    assert!(env.get_nodegroup("web").is_null());
    assert_eq!(
        env.list_mutation_actions(),
        ["CreateNodegroup", "UpdateNodegroupVersion", "UpdateNodegroupVersion", "DeleteNodegroup"]
    );
    env.assert_invariants(ExpectedRollouts(2)).await;
}

/// Regression test for report R9.
#[tokio::test]
async fn default_template_version_is_resolved_once() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", json!({"awsLaunchTemplate": {"id": DEMO_TEMPLATE}})).await;
    let pool = env.wait_until_up_to_date("web").await;
    assert_eq!(
        (&pool["status"]["launchTemplateVersion"], &pool["status"]["available"]["templateVersion"]),
        (&json!("1"), &json!(4))
    );
    env.call_aws_out_of_band(
        "ec2",
        "ModifyLaunchTemplate",
        json!({"LaunchTemplateId": DEMO_TEMPLATE, "DefaultVersion": "3"}),
    );
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for reports R8, R16, R17.
#[tokio::test]
async fn custom_ami_is_sent_without_ami_type_or_version() {
    let env = TestEnvironment::start().await;
    let older_ami = env.get_recommended_ami_parameter("1.33/amazon-linux-2023/x86_64/standard", "image_id");
    let build_data = |image: &str| json!({"ImageId": image, "UserData": encode_node_config(&env)});
    let template = env.create_byo_template("custom", &[build_data(&older_ami), build_data(&env.get_al2023_image_id())]);
    let spec = merge_json(
        build_byo_template_spec(&template, 1),
        json!({"amiType": "AL2_x86_64", "instanceTypes": ["m5.large", "m5a.large"]}),
    );
    env.create_pool_with_machine_pool("web", spec, json!({"spec": {"template": {"spec": {"version": "v1.34.1"}}}}))
        .await;
    env.wait_until_up_to_date("web").await;
    assert_contains_all(
        &env.wait_for_condition_reason("web", "Warning", "VersionDiffers").await,
        &[&older_ami, "determines the version"],
    );

    env.patch_pool_spec("web", build_byo_template_spec(&template, 2)).await;
    assert!(get_condition(&env.wait_until_up_to_date("web").await, "Warning").is_null());
    for request in [&env.list_successful_requests("CreateNodegroup")[0], &env.list_rollout_requests()[0]] {
        assert!(["amiType", "version", "releaseVersion"].iter().all(|field| request[field].is_null()), "{request}");
    }
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// Regression test for reports R44, R47, R48.
#[tokio::test]
async fn preflight_rejects_invalid_versions_before_any_mutation_and_recovers() {
    let env = TestEnvironment::start().await;
    let script = BASE64_STANDARD.encode("#!/bin/bash\necho hunter2\n");
    let (invalid, user_data, image) = ("TemplateInvalid", "UserDataInvalid", "ImageInvalid");
    let cases = [
        (json!({"InstanceType": "m5.large"}), invalid, "sets an instance type, and so does"),
        (json!({"IamInstanceProfile": {"Name": "nodes"}}), invalid, "spec.roleName"),
        (
            json!({"NetworkInterfaces": [{"DeviceIndex": 0, "SubnetId": "subnet-0000000000000001a"}]}),
            invalid,
            "spec.subnetIDs",
        ),
        (json!({"InstanceMarketOptions": {"MarketType": "spot"}}), invalid, "spec.capacityType"),
        (
            json!({"BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 10}}]}),
            invalid,
            "at least 20",
        ),
        (
            json!({
                "MetadataOptions": {"InstanceMetadataTags": "enabled"},
                "TagSpecifications": [{"ResourceType": "instance", "Tags": [{"Key": "team/name", "Value": "web"}]}],
            }),
            invalid,
            "team/name",
        ),
        (json!({"UserData": script}), user_data, "MIME"),
        (json!({"UserData": BASE64_STANDARD.encode(&script)}), user_data, "base64"),
        (json!({"ImageId": env.get_al2023_image_id()}), user_data, "user data"),
        (json!({"ImageId": "ami-00000000000000bad"}), image, "does not exist"),
        (
            json!({"ImageId": env.get_recommended_ami_parameter("1.34/amazon-linux-2023/arm64/standard", "image_id"), "UserData": encode_node_config(&env)}),
            image,
            "arm64",
        ),
    ];
    let template = env.create_byo_template("invalid", &cases.iter().map(|case| case.0.clone()).collect::<Vec<_>>());
    env.create_standalone_pool(
        "web",
        merge_json(build_byo_template_spec(&template, 1), json!({"instanceType": "m5.large"})),
    )
    .await;
    for (version, (_, reason, text)) in (1..).zip(&cases) {
        env.patch_pool_spec("web", build_byo_template_spec(&template, version)).await;
        assert_contains_all(&env.wait_until_stalled("web", reason).await, &[text]);
    }

    env.patch_pool_spec("web", build_byo_template_spec(&template, 12)).await;
    assert_contains_all(&env.wait_until_stalled("web", "TemplateNotFound").await, &["version 12", "versionNumber"]);
    env.wait_for_event("web", "TemplateInvalid", "IamInstanceProfile").await;
    assert_eq!(env.list_mutation_actions(), [""; 0]);

    env.create_template_version(&template, json!({"KeyName": "ops"}));
    env.wait_until_up_to_date("web").await;
    assert!(!env.collect_operator_output().await.contains("hunter2"));
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn nonexistent_template_stalls_the_pool() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", build_byo_template_spec("lt-00000000000000bad", 1)).await;
    assert_contains_all(&env.wait_until_stalled("web", "TemplateNotFound").await, &["lt-00000000000000bad"]);
    assert_eq!(env.list_mutation_actions(), [""; 0]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn preflight_runs_before_each_rollout() {
    let env = TestEnvironment::start().await;
    let versions = [
        json!({"InstanceType": "m5.large"}),
        json!({"KeyName": "ops"}),
        json!({"InstanceType": "m5.large", "ImageId": env.get_al2023_image_id(), "UserData": encode_node_config(&env)}),
        json!({"InstanceType": "m7g.large"}),
        json!({"InstanceType": "m5.xlarge"}),
    ];
    let template = env.create_byo_template("web", &versions);
    env.create_standalone_pool("web", build_byo_template_spec(&template, 1)).await;
    env.wait_until_up_to_date("web").await;
    for (version, reason, text) in [
        (2, "TemplateInvalid", "instance type"),
        (3, "TemplateInvalid", "cannot switch"),
        (4, "ImageInvalid", "m7g.large"),
    ] {
        env.patch_pool_spec("web", build_byo_template_spec(&template, version)).await;
        assert_contains_all(&env.wait_until_stalled("web", reason).await, &[text]);
    }
    // A rejected rollout does not block scaling, and `status.ready` stays true for Cluster API.
    env.patch_pool_spec("web", json!({"scaling": {"desiredSize": 3}})).await;
    env.wait_until_pool_matches("web", "three nodes", |pool| {
        pool["status"]["replicas"] == 3 && pool["status"]["ready"] == true
    })
    .await;
    env.patch_pool_spec("web", build_byo_template_spec(&template, 5)).await;
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// LT-11: EKS does not add the cluster security group if the template names any security group.
#[tokio::test]
async fn missing_cluster_security_group_warns_until_the_rollout_completes() {
    let env = TestEnvironment::start().await;
    let custom_group = env.aws.get_default_scope().add_security_group("own", &[]);
    let template =
        env.create_byo_template("web", &[json!({"KeyName": "ops"}), json!({"SecurityGroupIds": [custom_group]})]);
    env.create_standalone_pool(
        "web",
        merge_json(build_byo_template_spec(&template, 1), json!({"rollout": {"hold": true}})),
    )
    .await;
    env.wait_until_up_to_date("web").await;
    env.patch_pool_spec("web", build_byo_template_spec(&template, 2)).await;
    let cluster_group = env.aws.get_default_scope().get_network().cluster_security_group;
    assert_contains_all(&env.wait_for_condition_reason("web", "Warning", "TemplateSuspect").await, &[&cluster_group]);
    env.patch_pool_spec("web", json!({"rollout": null})).await;
    assert!(get_condition(&env.wait_until_up_to_date("web").await, "Warning").is_null());
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// Regression test for report R15.
#[tokio::test]
async fn deleted_template_blocks_neither_scaling_nor_deletion() {
    let env = TestEnvironment::start().await;
    let template = env.create_byo_template("web", &[json!({"InstanceType": "m5.large"})]);
    env.create_standalone_pool("web", build_byo_template_spec(&template, 1)).await;
    env.wait_until_up_to_date("web").await;
    env.call_aws_out_of_band("ec2", "DeleteLaunchTemplate", json!({"LaunchTemplateId": template}));
    assert_contains_all(&env.wait_until_stalled("web", "TemplateNotFound").await, &[&template]);
    env.patch_pool_spec("web", json!({"scaling": {"desiredSize": 1}})).await;
    wait_until_equal("desiredSize", json!(1), async || {
        env.get_nodegroup("web")["scalingConfig"]["desiredSize"].clone()
    })
    .await;
    env.delete(POOL, "web").await;
    env.wait_until_deleted(POOL, "web").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for report R46.
#[tokio::test]
async fn ignored_bootstrap_data_causes_a_warning() {
    let env = TestEnvironment::start().await;
    let bootstrap = json!({"spec": {"template": {"spec": {"bootstrap": {"dataSecretName": "ignored"}}}}});
    env.create_pool_with_machine_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 1), bootstrap).await;
    env.wait_until_up_to_date("web").await;
    assert_contains_all(&env.wait_for_condition_reason("web", "Warning", "NoEffect").await, &["bootstrap data"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}
