//! Creating and deleting node groups.

use sandbox::aws::{DEMO_TEMPLATE, SimConfig};
use serde_json::{Value, json};

use crate::fixture::{AL2023, LONG_DURATION, TestAccount, assert_rejected, build_instant_config, encode_user_data};

const NODE_CONFIG: &str = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  cluster:\n    name: demo\n    \
    apiServerEndpoint: https://example.com\n    certificateAuthority: Y2E=\n    cidr: 172.20.0.0/16\n";

fn encode_mime(content_type: &str, body: &str) -> String {
    encode_user_data(&format!(
        "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n\n\
         --//\nContent-Type: {content_type}\n\n{body}\n--//--\n"
    ))
}

async fn get_al2023_image_id() -> Value {
    TestAccount::start(build_instant_config()).await.get_parameter(&format!("{AL2023}/image_id"))
}

#[tokio::test]
async fn an_invalid_request_is_rejected() {
    let aws = TestAccount::start(build_instant_config()).await;
    let demo = json!({"id": DEMO_TEMPLATE});
    let cases = [
        ("CR-1", json!({"nodegroupName": "_pool"}), "must start with"),
        ("CR-3", json!({"version": "1.33"}), "should be equal to Cluster"),
        ("CR-5", json!({"instanceTypes": ["t4g.medium"]}), "[t4g.medium] is not a valid instance type"),
        ("CR-10", json!({"capacityType": "CAPACITY_BLOCK"}), "needs a launch template"),
        ("LT-1", json!({"launchTemplate": {"id": DEMO_TEMPLATE, "name": "demo-nodes"}}), "Either provide"),
        ("LT-5", json!({"launchTemplate": demo, "diskSize": 30}), "Disk size must be"),
        ("LT-6", json!({"launchTemplate": demo, "remoteAccess": {}}), "Remote access"),
        ("LT-7", json!({"launchTemplate": demo, "instanceTypes": ["t3.large"]}), "InvalidRequestException"),
        ("LT-12", json!({"launchTemplate": {"name": "gone"}}), "InvalidParameterException: Launch template could not"),
        ("AMI-8", json!({"amiType": "AL2_x86_64"}), "1.32 or earlier"),
        ("UV-8", json!({"releaseVersion": "1.31.3-20250103"}), "not valid for kubernetes version 1.34"),
        ("UC-2", json!({"scalingConfig": {"minSize": 1}}), "or none"),
        ("UC-5", json!({"labels": {"team": ""}}), "Invalid value"),
        ("UC-6", json!({"labels": {"k8s.io/role": "x"}}), "reserved prefixes"),
        ("UC-7", json!({"taints": [{"key": "a", "effect": "NoSchedule"}]}), "Invalid effect"),
        ("UC-8", json!({"updateConfig": {"updateStrategy": "MINIMAL"}}), "Specify one of"),
        ("UC-9", json!({"nodeRepairConfig": {"nodeRepairConfigOverrides": [{}]}}), "override needs"),
        ("ST-11", json!({"tags": {"aws:team": "x"}}), "reserved"),
        ("ST-12", json!({"clientRequestToken": "short"}), "between 33 and 126"),
        ("ER-4", json!({"scalingConfig": {"minSize": 0, "desiredSize": 0, "maxSize": 451}}), "ResourceLimitExceeded"),
    ];
    for (rule, changes, expected) in cases {
        assert_rejected(rule, aws.create_nodegroup(changes), expected);
    }
    aws.create_nodegroup(json!({})).unwrap();
    assert_rejected("CR-2", aws.create_nodegroup(json!({})), "ResourceInUseException");
    assert_eq!(aws.scope.get_mutation_counts().groups_created, 1);
}

#[tokio::test]
async fn an_invalid_template_is_rejected() {
    let custom = json!({"ImageId": get_al2023_image_id().await});
    let both_groups = json!({"SecurityGroupIds": ["sg-1"], "NetworkInterfaces": [{"Groups": ["sg-2"]}]});
    let cases = [
        ("LT-9", json!({"IamInstanceProfile": {"Name": "x"}}), json!({}), "IamInstanceProfile"),
        ("LT-9", json!({"NetworkInterfaces": [{"SubnetId": "subnet-1"}]}), json!({}), "SubnetId"),
        ("LT-10", json!({"InstanceMarketOptions": {"MarketType": "spot"}}), json!({}), "market options"),
        ("LT-11", both_groups, json!({}), "both"),
        ("AMI-2", custom.clone(), json!({"amiType": "AL2023_x86_64_STANDARD"}), "other than CUSTOM"),
        ("AMI-3", custom.clone(), json!({"version": "1.34"}), "cannot specify a kubernetes version"),
        ("UC-11", custom, json!({"warmPoolConfig": {"enabled": true}}), "custom AMIs"),
        ("EC-9", json!({"ImageId": format!("resolve:ssm:{AL2023}/image_id")}), json!({}), "does not exist"),
    ];
    for (rule, data, changes, expected) in cases {
        assert_rejected(
            rule,
            TestAccount::start(build_instant_config()).await.create_from_template(data, changes),
            expected,
        );
    }
}

#[tokio::test]
async fn some_invalid_configurations_fail_asynchronously() {
    let image = get_al2023_image_id().await;
    let custom = |data: String| json!({"ImageId": image, "UserData": data});
    let (not_joined, misconfigured) = (Some("NodeCreationFailure"), Some("Ec2LaunchTemplateInvalidConfiguration"));
    let role_label = json!({"labels": {"node-role.kubernetes.io/worker": "true"}});
    let arm = json!({"instanceTypes": ["m7g.large"]});
    let cases = [
        ("UD-2", json!({"UserData": encode_mime("text/x-shellscript", "true")}), json!({}), None),
        ("UD-2", custom(encode_user_data(NODE_CONFIG)), json!({}), None),
        ("NA-3", custom(encode_mime("application/node.eks.aws", NODE_CONFIG)), json!({}), None),
        ("NA-3", custom(encode_mime("text/plain", NODE_CONFIG)), json!({}), not_joined),
        ("NA-1", custom(encode_user_data(&NODE_CONFIG.replace("cidr", "range"))), json!({}), not_joined),
        ("CR-7", json!({"ImageId": image}), json!({}), not_joined),
        ("UC-6", json!({"EbsOptimized": true}), role_label, not_joined),
        ("UD-5", json!({"UserData": encode_user_data("#!/bin/bash")}), json!({}), misconfigured),
        ("UD-6", json!({"UserData": encode_mime("text/plain", &"#".repeat(15_000))}), json!({}), misconfigured),
        ("architecture", custom(encode_user_data(NODE_CONFIG)), arm, Some("AsgInstanceLaunchFailures")),
    ];
    for (rule, data, changes, issue) in cases {
        let aws = TestAccount::start(build_instant_config()).await;
        assert_eq!(aws.create_from_template(data, changes).unwrap()["nodegroup"]["status"], "CREATING", "{rule}");
        let group = aws.describe_nodegroup();
        assert_eq!(group["health"]["issues"][0]["code"].as_str(), issue, "{rule}");
        assert_eq!(group["status"], if issue.is_some() { "CREATE_FAILED" } else { "ACTIVE" }, "{rule}");
    }
}

#[tokio::test]
async fn a_minimal_request_gets_the_defaults() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.create_nodegroup(json!({})).unwrap();
    let group = aws.describe_nodegroup();
    assert_eq!(group["amiType"], "AL2023_x86_64_STANDARD");
    assert_eq!(group["instanceTypes"], json!(["t3.medium"]));
    assert_eq!(group["diskSize"], 20);
    assert_eq!(group["releaseVersion"], aws.get_parameter(&format!("{AL2023}/release_version")));
    assert_eq!(group["resources"]["autoScalingGroups"][0]["name"], aws.describe_asg()["AutoScalingGroupName"]);
}

#[tokio::test]
async fn deletion_during_creation_removes_all_resources() {
    let aws = TestAccount::start(SimConfig { create_duration: LONG_DURATION, ..build_instant_config() }).await;
    aws.create_nodegroup(json!({})).unwrap();
    assert_rejected("ST-2", aws.call_eks("UpdateNodegroupVersion", json!({})), "not in Active State");
    assert_eq!(aws.call_eks("DeleteNodegroup", json!({})).unwrap()["nodegroup"]["status"], "DELETING");
    assert_rejected("ST-9", aws.call_eks("DescribeNodegroup", json!({})), "ResourceNotFoundException");
    assert_eq!(aws.describe_asg(), Value::Null);
    let templates = aws.call_ec2("DescribeLaunchTemplates", json!({})).unwrap();
    assert_eq!(templates["LaunchTemplates"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn ten_thousand_groups_are_listed_in_pages() {
    let aws = TestAccount::start(build_instant_config()).await;
    for number in 0..10_000 {
        aws.create_nodegroup(json!({"nodegroupName": format!("pool-{number}")})).unwrap();
    }
    let (mut token, mut pages) = (Value::Null, 0);
    while pages == 0 || !token.is_null() {
        let mut page = aws.call_eks("ListNodegroups", json!({"nextToken": token})).unwrap();
        assert_eq!(page["nodegroups"].as_array().unwrap().len(), 100, "ST-5");
        (token, pages) = (page["nextToken"].take(), pages + 1);
    }
    assert_eq!(pages, 100);
}

#[tokio::test]
async fn the_nodegroup_quota_applies_to_one_cluster() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.scope.add_cluster("other", "1.34");
    aws.scope.set_nodegroup_quota("demo", Some(1));
    aws.create_nodegroup(json!({"clusterName": "other"})).unwrap();
    aws.create_nodegroup(json!({})).unwrap();
    assert_rejected("ER-7", aws.create_nodegroup(json!({"nodegroupName": "second"})), "ResourceLimitExceededException");
}

#[tokio::test]
async fn instances_use_subnet_addresses() {
    let aws = TestAccount::start(build_instant_config()).await;
    let subnet_id = &aws.scope.get_network().subnets[0].id;
    let get_available_count = || {
        aws.call_ec2("DescribeSubnets", json!({"SubnetIds": [subnet_id]})).unwrap()["Subnets"][0]["AvailableIpAddressCount"]
            .take()
    };
    aws.scope.set_available_addresses(subnet_id, 3);
    aws.create_nodegroup(json!({"nodegroupName": "first"})).unwrap();
    assert_eq!(get_available_count(), 1, "EC-10");
    aws.create_nodegroup(json!({})).unwrap();
    assert_eq!(aws.describe_nodegroup()["health"]["issues"][0]["code"], "InsufficientFreeAddresses");
    for name in ["first", "pool"] {
        aws.call_eks("DeleteNodegroup", json!({"nodegroupName": name})).unwrap();
    }
    assert_eq!(get_available_count(), 3);
}
