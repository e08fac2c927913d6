//! Version and configuration updates.

use std::time::Duration;

use sandbox::aws::{DEMO_TEMPLATE, SimConfig};
use serde_json::{Value, json};

use crate::fixture::{
    AL2023, LONG_DURATION, TestAccount, assert_rejected, build_instant_config, encode_user_data, wait_until,
};

const UPDATE_VERSION: &str = "UpdateNodegroupVersion";
const UPDATE_CONFIG: &str = "UpdateNodegroupConfig";

fn build_version_request(version: &str) -> Value {
    json!({"launchTemplate": {"name": "nodes", "version": version}})
}

fn count_instances_on_version(asg: &Value, version: &str) -> usize {
    asg["Instances"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|instance| instance["LaunchTemplate"]["Version"] == version)
        .count()
}

#[tokio::test]
async fn an_invalid_update_is_rejected() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.create_from_template(json!({"EbsOptimized": true}), json!({})).unwrap();
    aws.create_template_version(json!({"InstanceType": "t3.large"}));
    aws.create_template_version(json!({"ImageId": aws.get_parameter(&format!("{AL2023}/image_id"))}));
    aws.scope.set_cluster_version("demo", "1.36");
    let cases = [
        ("LT-4", UPDATE_VERSION, json!({"launchTemplate": {"id": DEMO_TEMPLATE}}), "fixed at creation"),
        ("LT-8", UPDATE_VERSION, build_version_request("2"), "continue to not specify"),
        ("AMI-5", UPDATE_VERSION, build_version_request("3"), "image id"),
        ("UV-4", UPDATE_VERSION, json!({"version": "1.35"}), "should be equal to"),
        ("UC-3", UPDATE_CONFIG, json!({"scalingConfig": {"minSize": 3, "maxSize": 5}}), "Minimum capacity 3"),
        ("UC-1", UPDATE_CONFIG, json!({"labels": {}}), "At least one"),
        (
            "ST-11",
            "UntagResource",
            json!({"resourceArn": aws.describe_nodegroup()["nodegroupArn"]}),
            "BadRequestException",
        ),
    ];
    for (rule, action, request, expected) in cases {
        assert_rejected(rule, aws.call_eks(action, request), expected);
    }
    assert_eq!(
        (aws.scope.get_mutation_counts().version_updates, aws.scope.get_mutation_counts().config_updates),
        (0, 0)
    );
}

#[tokio::test]
async fn a_custom_ami_update_accepts_only_a_template() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.scope.add_image("ami-0123", "golden", "x86_64", "111111111111");
    aws.create_from_template(json!({"ImageId": "ami-0123", "UserData": encode_user_data("join")}), json!({})).unwrap();
    assert_eq!(
        [&aws.describe_nodegroup()["amiType"], &aws.describe_nodegroup()["releaseVersion"]],
        ["CUSTOM", "ami-0123"],
        "AMI-6"
    );
    assert_rejected("AMI-3", aws.call_eks(UPDATE_VERSION, json!({"version": "1.34"})), "kubernetesVersion");
    assert_rejected("AMI-4", aws.call_eks(UPDATE_VERSION, json!({})), "can't be null");
}

#[tokio::test]
async fn omitted_versions_default_to_the_newest() {
    let aws = TestAccount::start(build_instant_config()).await;
    let release = aws.create_nodegroup(json!({})).unwrap()["nodegroup"]["releaseVersion"].take();
    aws.scope.publish_amis();
    aws.call_eks(UPDATE_VERSION, json!({"releaseVersion": release})).unwrap();
    assert_eq!(aws.describe_nodegroup()["releaseVersion"], release);
    aws.call_eks(UPDATE_VERSION, json!({})).unwrap();
    assert_ne!(aws.describe_nodegroup()["releaseVersion"], release, "UV-2");
    aws.scope.set_cluster_version("demo", "1.35");
    aws.call_eks(UPDATE_VERSION, json!({})).unwrap();
    assert_eq!(aws.describe_nodegroup()["version"], "1.35", "UV-1");
}

#[tokio::test]
async fn an_update_surges_unless_minimal() {
    for (rule, strategy, desired) in [("UV-10", "DEFAULT", 4), ("UV-11", "MINIMAL", 2)] {
        let aws =
            TestAccount::start(SimConfig { version_update_duration: LONG_DURATION, ..build_instant_config() }).await;
        aws.create_nodegroup(json!({"updateConfig": {"maxUnavailable": 1, "updateStrategy": strategy}})).unwrap();
        aws.call_eks(UPDATE_VERSION, json!({})).unwrap();
        assert_eq!(aws.describe_nodegroup()["scalingConfig"]["desiredSize"], desired, "{rule}");
        assert_eq!(count_instances_on_version(&aws.describe_asg(), "2"), desired - 2, "{rule}");
        assert_rejected("ST-10", aws.call_eks("DeleteNodegroup", json!({})), "ResourceInUseException");
    }
}

#[tokio::test]
async fn an_update_replaces_instances_one_by_one() {
    let aws =
        TestAccount::start(SimConfig { version_update_duration: Duration::from_secs(3), ..build_instant_config() })
            .await;
    aws.create_nodegroup(json!({"launchTemplate": {"id": DEMO_TEMPLATE}})).unwrap();
    let response =
        aws.call_eks(UPDATE_VERSION, json!({"launchTemplate": {"id": DEMO_TEMPLATE, "version": "$Latest"}})).unwrap();
    wait_until(|| count_instances_on_version(&aws.describe_asg(), "1") == 1).await;
    wait_until(|| aws.describe_update(&response)["status"] == "Successful").await;
    let asg = aws.describe_asg();
    assert_eq!((count_instances_on_version(&asg, "1"), count_instances_on_version(&asg, "2")), (0, 2));
    assert_eq!([&asg["DesiredCapacity"], &asg["MaxSize"]], [2, 2]);
    assert_ne!(asg["Instances"][0]["LaunchTemplate"]["LaunchTemplateId"], DEMO_TEMPLATE, "LT-13");
    assert_eq!(aws.describe_nodegroup()["launchTemplate"]["version"], "4", "LT-3");
}

#[tokio::test]
async fn a_failed_update_leaves_the_group_unchanged() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.create_from_template(json!({"EbsOptimized": true}), json!({})).unwrap();
    aws.create_template_version(json!({"UserData": encode_user_data("#!/bin/bash")}));
    let before = aws.describe_asg();
    let update = aws.describe_update(&aws.call_eks(UPDATE_VERSION, build_version_request("2")).unwrap());
    assert_eq!(update["errors"][0]["errorCode"], "Ec2LaunchTemplateInvalidConfiguration");
    assert_eq!(
        [&aws.describe_nodegroup()["status"], &aws.describe_nodegroup()["launchTemplate"]["version"]],
        ["ACTIVE", "1"],
        "UV-14"
    );
    assert_eq!(aws.describe_asg(), before);
}

#[tokio::test]
async fn only_some_health_issues_block_an_update() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.create_nodegroup(json!({})).unwrap();
    aws.scope.set_health_issue("demo", "pool", Some("AccessDenied"));
    assert_eq!(aws.describe_nodegroup()["status"], "DEGRADED");
    assert_rejected("ST-3", aws.call_eks(UPDATE_VERSION, json!({})), "health issue other than");
    aws.scope.set_health_issue("demo", "pool", Some("ClusterUnreachable"));
    aws.call_eks(UPDATE_VERSION, json!({})).unwrap();
}

#[tokio::test]
async fn settings_and_sizes_change() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.create_nodegroup(json!({"labels": {"old": "1"}})).unwrap();
    let labels = json!({"addOrUpdateLabels": {"new": "1"}, "removeLabels": ["old"]});
    aws.call_eks(UPDATE_CONFIG, json!({"labels": labels, "scalingConfig": {"maxSize": 9}})).unwrap();
    let resize = json!({"AutoScalingGroupName": aws.describe_asg()["AutoScalingGroupName"], "DesiredCapacity": 7});
    aws.scope.call("autoscaling", "SetDesiredCapacity", resize).unwrap();
    assert_eq!(aws.describe_nodegroup()["labels"], json!({"new": "1"}));
    assert_eq!(
        aws.describe_nodegroup()["scalingConfig"],
        json!({"minSize": 1, "desiredSize": 7, "maxSize": 9}),
        "AS-8"
    );
    assert_eq!(count_instances_on_version(&aws.describe_asg(), "1"), 7);
}
