//! Default subnets, IPv6, placement groups and EFA.

use crate::environment::{ExpectedRollouts, POOL, TestEnvironment, assert_contains_all, get_condition};
use sandbox::aws::NODE_ROLE;
use serde_json::{Value, json};

/// EC-11: nodes cannot join from a subnet without a default route.
#[tokio::test]
async fn default_subnets_have_a_default_route_or_cause_a_warning() {
    let env = TestEnvironment::start().await;
    let scope = env.aws.get_default_scope();
    let subnet_ids: Vec<_> = scope.get_network().subnets.into_iter().map(|subnet| subnet.id).collect();
    scope.remove_default_route(&subnet_ids[0]);
    env.create_standalone_pool("routed", json!({})).await;
    env.create_pool_with_machine_pool("owned", json!({}), json!({})).await;
    for name in ["routed", "owned"] {
        assert_eq!(*get_condition(&env.wait_until_up_to_date(name).await, "Warning"), Value::Null);
        let mut actual: Vec<String> = serde_json::from_value(env.get_nodegroup(name)["subnets"].take()).unwrap();
        actual.sort();
        assert_eq!(actual, subnet_ids[1..3], "{name}");
    }

    env.create_standalone_pool("isolated", json!({"availabilityZones": ["us-east-1a"]})).await;
    env.wait_until_stalled("isolated", "CreateFailed").await;
    let warning = env.wait_for_condition_reason("isolated", "Warning", "NetworkSuspect").await;
    assert_contains_all(&warning, &[&subnet_ids[0], "0.0.0.0/0", "spec.subnetIDs"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// IAM-9: the CNI needs another policy in an IPv6 cluster.
#[tokio::test]
async fn plan_warns_of_a_node_role_without_an_ipv6_policy() {
    let env = TestEnvironment::start().await;
    let pool = POOL.build_object("web", json!({"spec": TestEnvironment::build_standalone_spec("web", json!({}))}));
    let run_plan = async || env.run_cli(&["plan", "-o", "json", "-f", "-"], &pool.to_string()).await.stdout;
    assert!(!run_plan().await.contains("NetworkSuspect"));
    env.aws.get_default_scope().set_service_cidr("demo", Some("fd00:1234::/108"));
    assert_contains_all(&run_plan().await, &["NetworkSuspect", "AmazonEKS_CNI_IPv6_Policy", NODE_ROLE]);

    let policy_arn = "arn:aws:iam::123456789012:policy/AmazonEKS_CNI_IPv6_Policy";
    env.call_aws_out_of_band("iam", "AttachRolePolicy", json!({"RoleName": NODE_ROLE, "PolicyArn": policy_arn}));
    assert!(!run_plan().await.contains("NetworkSuspect"));
}

/// LT-11, LT-18: security groups move to the interfaces, which the instance type must support.
#[tokio::test]
async fn placement_and_efa_interfaces_are_added_checked_and_removed() {
    let env = TestEnvironment::start().await;
    let cluster_group = env.aws.get_default_scope().get_network().cluster_security_group;
    let interfaces = json!([
        {"interfaceType": "efa"},
        {"networkCardIndex": 1, "deviceIndex": 1, "interfaceType": "efa-only"},
    ]);
    let placement = json!({"groupName": "training", "partitionNumber": 2});
    let template = json!({"instanceType": "p5.48xlarge", "placement": placement, "networkInterfaces": interfaces});
    let spec = json!({"awsLaunchTemplate": template, "availabilityZones": ["us-east-1a"]});
    let mut multi_zone = TestEnvironment::build_standalone_spec("gpu", spec.clone());
    multi_zone["availabilityZones"] = json!(["us-east-1a", "us-east-1b"]);
    let manifest = POOL.build_object("gpu", json!({"spec": multi_zone})).to_string();
    assert_contains_all(&env.run_cli(&["plan", "-f", "-"], &manifest).await.stdout, &["EFA traffic", "us-east-1b"]);

    env.create_standalone_pool("gpu", spec).await;
    env.wait_until_up_to_date("gpu").await;
    let data = env.get_launch_template_data("gpu");
    let build_interface = |index: u32, interface_type: &str| {
        json!({
            "NetworkCardIndex": index, "DeviceIndex": index, "InterfaceType": interface_type,
            "Groups": [cluster_group], "DeleteOnTermination": true,
        })
    };
    let mut actual_interfaces = data["NetworkInterfaces"].as_array().unwrap().clone();
    actual_interfaces.sort_by_key(|interface| interface["NetworkCardIndex"].as_u64());
    assert_eq!(actual_interfaces, [build_interface(0, "efa"), build_interface(1, "efa-only")]);
    assert_eq!(data["Placement"], json!({"GroupName": "training", "PartitionNumber": 2}));
    assert_eq!(data["SecurityGroupIds"], Value::Null);

    env.patch_pool_spec("gpu", json!({"awsLaunchTemplate": {"instanceType": "g5.xlarge"}})).await;
    assert_contains_all(&env.wait_until_stalled("gpu", "TemplateInvalid").await, &["g5.xlarge does not support EFA"]);
    env.patch_pool_spec("gpu", json!({"awsLaunchTemplate": {"placement": null, "networkInterfaces": null}})).await;
    env.wait_until_up_to_date("gpu").await;
    let data = env.get_launch_template_data("gpu");
    assert_eq!([&data["Placement"], &data["NetworkInterfaces"], &data["SecurityGroupIds"]], [&Value::Null; 3]);

    // After the restart in `assert_invariants`, the operator reads these back from EC2.
    env.patch_pool_spec("gpu", json!({"awsLaunchTemplate": template})).await;
    env.wait_until_up_to_date("gpu").await;
    env.assert_invariants(ExpectedRollouts(2)).await;
}
