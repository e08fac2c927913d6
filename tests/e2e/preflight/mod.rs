//! Preflight checks against the cluster and the account, and the defaults of new pools.

mod cases;

use crate::{
    byo::build_byo_template_spec,
    environment::{
        ControlPlaneMode, EnvironmentOptions, ExpectedRollouts, POOL, TestEnvironment, assert_contains_all,
        build_machine_template_patch, get_condition, merge_json,
    },
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

const OPTIONAL_READS: [&str; 4] =
    ["DescribeKeyPairs", "DescribePlacementGroups", "DescribeCapacityReservations", "DescribeInstanceTypeOfferings"];
const RESERVATION_ID: &str = "cr-0123456789abcdef0";

fn build_template_with_references() -> Value {
    json!({
        "InstanceType": "m5.large",
        "KeyName": "ops",
        "Placement": {"GroupName": "spread"},
        "CapacityReservationSpecification": {"CapacityReservationTarget": {"CapacityReservationId": RESERVATION_ID}},
    })
}

fn count_optional_reads(env: &TestEnvironment) -> usize {
    env.aws.list_calls().iter().filter(|call| OPTIONAL_READS.contains(&call.action.as_str())).count()
}

#[tokio::test]
async fn missing_resources_stall_a_launch_and_are_not_read_while_idle() {
    let env = TestEnvironment::start().await;
    let scope = env.aws.get_default_scope();
    ["deleted", "cr-00000000000000bad"].into_iter().for_each(|name| scope.remove_ec2_resource(name));
    scope.remove_offering("m5.large", "us-east-1c");
    let reservation = json!({"CapacityReservationTarget": {"CapacityReservationId": "cr-00000000000000bad"}});
    let interfaces = json!([{"DeviceIndex": 0, "Groups": ["sg-00000000000000bad"]}]);
    let cases = [
        (json!({"KeyName": "deleted"}), "TemplateInvalid", "key pair deleted"),
        (json!({"Placement": {"GroupName": "deleted"}}), "TemplateInvalid", "placement group deleted"),
        (
            json!({"CapacityReservationSpecification": reservation}),
            "TemplateInvalid",
            "reservation cr-00000000000000bad",
        ),
        (json!({"NetworkInterfaces": interfaces}), "NetworkInvalid", "security group sg-00000000000000bad"),
    ];
    let versions: Vec<_> = cases.iter().map(|case| case.0.clone()).chain([build_template_with_references()]).collect();
    let template = env.create_byo_template("nodes", &versions);
    env.create_standalone_pool("ssh", json!({"remoteAccess": {"sshKeyName": "deleted"}})).await;
    assert_contains_all(&env.wait_until_stalled("ssh", "InvalidSpec").await, &["sshKeyName", "key pair deleted"]);
    env.delete(POOL, "ssh").await;
    env.wait_until_deleted(POOL, "ssh").await;
    env.create_standalone_pool("web", build_byo_template_spec(&template, 1)).await;
    for (version, (_, reason, text)) in (1..).zip(&cases) {
        env.patch_pool_spec("web", build_byo_template_spec(&template, version)).await;
        assert_contains_all(&env.wait_until_stalled("web", reason).await, &[text, "does not exist"]);
    }
    assert_eq!(env.list_mutation_actions(), [""; 0]);

    env.patch_pool_spec("web", build_byo_template_spec(&template, 5)).await;
    env.wait_until_up_to_date("web").await;
    env.wait_for_event("web", "NetworkSuspect", "m5.large is not offered in us-east-1c").await;

    // A restart empties the cache, so any read of an idle pool would reach the simulator.
    let mut env = env;
    scope.remove_ec2_resource("ops");
    let read_count = count_optional_reads(&env);
    env.operator.restart().await.unwrap();
    env.wait_for_reconciles(2).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(count_optional_reads(&env), read_count);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn denied_optional_reads_skip_their_checks() {
    let mut options = EnvironmentOptions::default();
    for statement in options.aws.policy.as_mut().unwrap()["Statement"].as_array_mut().unwrap() {
        let is_optional = |action: &Value| OPTIONAL_READS.iter().any(|read| *action == format!("ec2:{read}"));
        statement["Action"].as_array_mut().unwrap().retain(|action| !is_optional(action));
    }
    let env = TestEnvironment::start_with(options).await;
    let first = build_template_with_references();
    let second = merge_json(first.clone(), json!({"InstanceType": "m5.xlarge"}));
    let template = env.create_byo_template("nodes", &[first, second]);
    env.create_standalone_pool("web", build_byo_template_spec(&template, 1)).await;
    env.wait_until_up_to_date("web").await;
    env.patch_pool_spec("web", build_byo_template_spec(&template, 2)).await;
    assert!(get_condition(&env.wait_until_up_to_date("web").await, "Warning").is_null());
    let calls = env.aws.list_calls();
    for action in OPTIONAL_READS {
        assert!(calls.iter().any(|call| call.action == action && call.error.is_some()), "{action} was not denied");
    }
    env.assert_invariants(ExpectedRollouts(1)).await;
}

#[tokio::test]
async fn rotated_certificate_authority_warns_and_blocks_only_a_rollout() {
    let env = TestEnvironment::start().await;
    let build_data =
        || json!({"ImageId": env.get_al2023_image_id(), "UserData": BASE64_STANDARD.encode(env.build_node_config())});
    let template = env.create_byo_template("nodes", &[build_data(), build_data()]);
    env.create_standalone_pool("web", build_byo_template_spec(&template, 1)).await;
    assert!(get_condition(&env.wait_until_up_to_date("web").await, "Warning").is_null());

    let cluster = env.call_aws_out_of_band("eks", "DescribeCluster", json!({"name": "demo"}));
    let successor = "-----BEGIN CERTIFICATE-----\nc3VjY2Vzc29y\n-----END CERTIFICATE-----\n";
    env.aws.get_default_scope().set_cluster_endpoint(
        "demo",
        cluster["cluster"]["endpoint"].as_str().unwrap(),
        successor,
    );
    let warning = env.wait_for_condition_reason("web", "Warning", "TemplateSuspect").await;
    assert_contains_all(&warning, &["certificateAuthority", "rotated"]);
    env.wait_until_up_to_date("web").await;

    env.patch_pool_spec("web", build_byo_template_spec(&template, 2)).await;
    assert_contains_all(&env.wait_until_stalled("web", "UserDataInvalid").await, &["certificateAuthority"]);
    env.create_template_version(&template, build_data());
    env.patch_pool_spec("web", build_byo_template_spec(&template, 3)).await;
    assert!(get_condition(&env.wait_until_up_to_date("web").await, "Warning").is_null());
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// Regression test for report R65. CR-10: EKS updates a capacity block's node group only at size 0.
#[tokio::test]
async fn capacity_block_rollout_is_not_sent_until_the_size_is_zero() {
    let env = TestEnvironment::start().await;
    let template =
        json!({"marketType": "CapacityBlock", "capacityReservationId": RESERVATION_ID, "instanceType": "p5.48xlarge"});
    env.create_standalone_pool("web", json!({"awsLaunchTemplate": template, "scaling": {"minSize": 0}})).await;
    env.wait_until_up_to_date("web").await;
    env.patch_pool_spec("web", json!({"awsLaunchTemplate": {"sshKeyName": "ops"}})).await;
    assert_contains_all(&env.wait_until_stalled("web", "CapacityBlockInUse").await, &["desired size of 0", "has 2"]);
    assert_eq!(env.list_mutation_actions(), ["CreateLaunchTemplate", "CreateNodegroup"]);

    env.patch_pool_spec("web", json!({"scaling": {"desiredSize": 0}})).await;
    env.wait_until_up_to_date("web").await;
    assert!(env.list_mutations().iter().all(|call| call.error.is_none()));
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// Regression test for report R64.
#[tokio::test]
async fn new_template_encrypts_every_volume_of_its_image() {
    let env = TestEnvironment::start().await;
    let list_volumes = |name: &str| {
        let mappings = env.get_launch_template_data(name)["BlockDeviceMappings"].take();
        let describe =
            |mapping: &Value| json!([mapping["DeviceName"], mapping["Ebs"]["Encrypted"], mapping["Ebs"]["VolumeSize"]]);
        Value::from_iter(mappings.as_array().unwrap().iter().map(describe))
    };
    let data_volume = json!({"nonRootVolumes": [{"deviceName": "/dev/xvdb", "size": 80}]});
    for (name, spec, expected) in [
        ("plain", json!({"awsLaunchTemplate": {}}), json!([["/dev/xvda", true, null]])),
        (
            "opted-out",
            json!({"awsLaunchTemplate": {"rootVolume": {"size": 20, "encrypted": false}}}),
            json!([["/dev/xvda", null, 20]]),
        ),
        (
            "bottlerocket",
            json!({"amiType": "BOTTLEROCKET_x86_64", "awsLaunchTemplate": data_volume}),
            json!([["/dev/xvda", true, null], ["/dev/xvdb", true, 80]]),
        ),
        (
            "custom",
            json!({"awsLaunchTemplate": {"ami": {"id": env.get_al2023_image_id()}}}),
            json!([["/dev/xvda", true, null]]),
        ),
    ] {
        env.create_standalone_pool(name, spec).await;
        env.wait_until_up_to_date(name).await;
        assert_eq!(list_volumes(name), expected, "{name}");
    }
    env.patch_pool_spec("plain", json!({"awsLaunchTemplate": {"sshKeyName": "ops"}})).await;
    env.wait_until_up_to_date("plain").await;
    assert_eq!(list_volumes("plain"), json!([["/dev/xvda", true, null]]));
    env.assert_invariants(ExpectedRollouts(1)).await;
}

#[tokio::test]
async fn new_pool_gets_the_ami_for_its_accelerator() {
    let env = TestEnvironment::start().await;
    for (name, instance_types, expected) in [
        ("nvidia", json!(["g5.xlarge", "g6.xlarge"]), "AL2023_x86_64_NVIDIA"),
        ("arm", json!(["g5g.xlarge"]), "AL2023_ARM_64_NVIDIA"),
        ("neuron", json!(["inf2.xlarge"]), "AL2023_x86_64_NEURON"),
        ("amd", json!(["g4ad.xlarge"]), "AL2023_x86_64_STANDARD"),
        ("mixed", json!(["g5.xlarge", "m5.large"]), "AL2023_x86_64_STANDARD"),
    ] {
        env.create_standalone_pool(name, json!({"instanceTypes": instance_types})).await;
        env.wait_until_up_to_date(name).await;
        assert_eq!(env.get_nodegroup(name)["amiType"], expected, "{name}");
    }
    env.wait_for_event("mixed", "TemplateSuspect", "g5.xlarge has NVIDIA devices").await;

    // With bootstrap data, ekspool looks the AMI up. A pool that runs the standard one keeps it.
    env.apply_secret("data", &env.build_node_config()).await;
    let get_image = |variant: &str| {
        env.get_recommended_ami_parameter(&format!("1.34/amazon-linux-2023/x86_64/{variant}"), "image_id")
    };
    for (name, instance_type, variant) in [("new", "g5.xlarge", "nvidia"), ("existing", "m5.large", "standard")] {
        let bootstrap = build_machine_template_patch(json!({"bootstrap": {"dataSecretName": "data"}}));
        env.create_pool_with_machine_pool(
            name,
            json!({"awsLaunchTemplate": {"instanceType": instance_type}}),
            bootstrap,
        )
        .await;
        env.wait_until_up_to_date(name).await;
        env.patch_pool_spec(name, json!({"awsLaunchTemplate": {"instanceType": "g5.2xlarge"}})).await;
        env.wait_until_up_to_date(name).await;
        assert_eq!(env.get_launch_template_data(name)["ImageId"], get_image(variant), "{name}");
    }
    env.wait_for_event("existing", "TemplateSuspect", "AL2023_x86_64_NVIDIA").await;
    env.assert_invariants(ExpectedRollouts(2)).await;
}

#[tokio::test]
async fn al2_ami_type_is_explicit_only_without_capas_default() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", json!({"amiType": "AL2_x86_64"})).await;
    assert_contains_all(&env.wait_until_stalled("web", "VersionInvalid").await, &["AL2 images end"]);
    env.patch_pool_spec("web", json!({"amiType": null})).await;
    env.wait_until_up_to_date("web").await;
    env.patch_pool_spec("web", json!({"amiType": "AL2_x86_64"})).await;
    let warning = env.wait_for_condition_reason("web", "Warning", "NoEffect").await;
    assert_contains_all(&warning, &["spec.amiType AL2_x86_64", "AL2023_x86_64_STANDARD"]);
    env.assert_invariants(ExpectedRollouts(0)).await;

    let env = TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    env.create_standalone_pool("web", json!({})).await;
    let pool = env.wait_until_up_to_date("web").await;
    assert_eq!((&pool["spec"]["amiType"], get_condition(&pool, "Warning")), (&json!("AL2_x86_64"), &Value::Null));
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// UC-6: EKS passes the labels to kubelet only if it selects the AMI.
#[tokio::test]
async fn reserved_label_stalls_a_creation_only_if_it_reaches_kubelet() {
    let env = TestEnvironment::start().await;
    let custom =
        json!({"ImageId": env.get_al2023_image_id(), "UserData": BASE64_STANDARD.encode(env.build_node_config())});
    let template = env.create_byo_template("nodes", &[json!({"InstanceType": "m5.large"}), custom]);
    let labels = json!({"labels": {"node-role.kubernetes.io/worker": "true"}});
    env.create_standalone_pool("web", merge_json(build_byo_template_spec(&template, 1), labels)).await;
    assert_contains_all(&env.wait_until_stalled("web", "InvalidSpec").await, &["spec.labels", "kubelet"]);
    env.patch_pool_spec("web", build_byo_template_spec(&template, 2)).await;
    assert_eq!(get_condition(&env.wait_until_up_to_date("web").await, "Warning")["reason"], "NoEffect");
    env.assert_invariants(ExpectedRollouts(0)).await;
}
