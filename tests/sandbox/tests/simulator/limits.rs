//! Tag limits, warm pools, and instances that cannot launch.

use serde_json::{Value, json};

use crate::fixture::{TestAccount, assert_rejected, build_instant_config};

#[tokio::test]
async fn an_auto_scaling_call_takes_at_most_25_tags() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.create_nodegroup(json!({})).unwrap();
    let name = aws.describe_asg()["AutoScalingGroupName"].take();
    let build_tag = |index: usize| {
        let key = format!("key-{index}");
        json!({"ResourceType": "auto-scaling-group", "ResourceId": name, "Key": key, "PropagateAtLaunch": true})
    };
    for action in ["CreateOrUpdateTags", "DeleteTags"] {
        let call =
            |count| aws.scope.call("autoscaling", action, json!({"Tags": Value::from_iter((0..count).map(build_tag))}));
        assert_rejected("AS-9", call(26), "at most 25");
        call(25).unwrap();
    }
}

#[tokio::test]
async fn a_warm_pool_update_keeps_the_fields_that_it_omits() {
    let aws = TestAccount::start(build_instant_config()).await;
    let scaling = json!({"minSize": 1, "desiredSize": 1, "maxSize": 5});
    let config = json!({"enabled": true, "maxGroupPreparedCapacity": 2});
    aws.create_nodegroup(json!({"scalingConfig": scaling, "warmPoolConfig": config})).unwrap();
    for (changes, expected_count) in [
        (json!({"poolState": "RUNNING"}), 1),
        (json!({"maxGroupPreparedCapacity": -1}), 4),
        (json!({"enabled": false}), 0),
    ] {
        aws.call_eks("UpdateNodegroupConfig", json!({"warmPoolConfig": changes})).unwrap();
        let instances = aws.describe_asg()["Instances"].take();
        let warm = instances.as_array().unwrap().iter().filter(|item| item["LifecycleState"] == "Warmed:Running");
        assert_eq!(warm.count(), expected_count, "UC-12, UC-13: {changes}");
    }
}

#[tokio::test]
async fn unsupported_interfaces_and_expired_amis_fail_at_launch() {
    let build_template = |instance_type: &str, card_index: u32, interface_type: &str| {
        let interface = json!({"NetworkCardIndex": card_index, "DeviceIndex": 0, "InterfaceType": interface_type});
        json!({"InstanceType": instance_type, "NetworkInterfaces": [interface]})
    };
    let expired = json!({"amiType": "WINDOWS_CORE_2022_x86_64", "releaseVersion": "1.34-2025.10.17"});
    for (rule, data, changes, expected) in [
        ("LT-18", build_template("p5.48xlarge", 0, "efa"), json!({}), "ACTIVE"),
        ("LT-18", build_template("p5.48xlarge", 0, "efa-only"), json!({}), "primary network interface"),
        ("LT-18", build_template("p5.48xlarge", 1, "efa"), json!({}), "primary network interface"),
        ("LT-18", build_template("t3.medium", 0, "efa"), json!({}), "number of EFA interfaces"),
        ("AMI-12", json!({"InstanceType": "m5.large"}), expired, "Not authorized for images"),
    ] {
        let aws = TestAccount::start(build_instant_config()).await;
        aws.create_from_template(data, changes).unwrap();
        let nodegroup = aws.describe_nodegroup().to_string();
        assert!(nodegroup.contains(expected), "{rule}: {nodegroup}");
    }
}
