//! Launch templates and images.

use sandbox::aws::DEMO_TEMPLATE;
use serde_json::{Value, json};

use crate::fixture::{TestAccount, assert_rejected, build_instant_config, encode_user_data, merge_fields};

const VERSIONS: &str = "DescribeLaunchTemplateVersions";

fn build_demo_request(changes: Value) -> Value {
    merge_fields(json!({"LaunchTemplateId": DEMO_TEMPLATE}), changes)
}

#[tokio::test]
async fn an_invalid_call_is_rejected() {
    let aws = TestAccount::start(build_instant_config()).await;
    let new = |name: &str, data: Value| json!({"LaunchTemplateName": name, "LaunchTemplateData": data});
    let (create, valid_data) = ("CreateLaunchTemplate", json!({"EbsOptimized": true}));
    let cases = [
        ("EC-2", create, new("a b", valid_data.clone()), "InvalidLaunchTemplateName.MalformedException"),
        ("EC-6", create, new("demo-nodes", valid_data), "InvalidLaunchTemplateName.AlreadyExistsException"),
        (
            "UD-6",
            create,
            new("big", json!({"UserData": encode_user_data(&"#".repeat(16_385))})),
            "InvalidUserData.Malformed",
        ),
        ("EC-6", VERSIONS, json!({"LaunchTemplateId": "lt-1"}), "InvalidLaunchTemplateId.Malformed"),
        ("EC-6", VERSIONS, json!({"LaunchTemplateId": "lt-00000000000000000"}), "InvalidLaunchTemplateId.NotFound"),
        ("EC-6", VERSIONS, build_demo_request(json!({"Versions": ["5"]})), "InvalidLaunchTemplateId.VersionNotFound"),
        ("EC-5", VERSIONS, json!({"Versions": ["1"]}), "must be $Latest or $Default"),
        ("EC-4", "DescribeLaunchTemplates", json!({"MaxResults": 201}), "InvalidParameterValue"),
        ("type", "DescribeInstanceTypes", json!({"InstanceTypes": ["t3.hueg"]}), "InvalidInstanceType"),
    ];
    for (rule, action, request, expected) in cases {
        assert_rejected(rule, aws.call_ec2(action, request), expected);
    }
}

#[tokio::test]
async fn fields_are_inherited_only_from_a_source_version() {
    let aws = TestAccount::start(build_instant_config()).await;
    for (source, inherited) in [(json!("2"), json!("t3.large")), (Value::Null, Value::Null)] {
        let request =
            build_demo_request(json!({"SourceVersion": source, "LaunchTemplateData": {"EbsOptimized": true}}));
        let response = aws.call_ec2("CreateLaunchTemplateVersion", request).unwrap();
        assert_eq!(response["LaunchTemplateVersion"]["LaunchTemplateData"]["InstanceType"], inherited, "EC-3");
    }
}

#[tokio::test]
async fn the_default_version_is_not_deleted_and_numbers_are_not_reused() {
    let aws = TestAccount::start(build_instant_config()).await;
    let response =
        aws.call_ec2("DeleteLaunchTemplateVersions", build_demo_request(json!({"Versions": ["1", "4"]}))).unwrap();
    assert_eq!(response["UnsuccessfullyDeletedLaunchTemplateVersions"][0]["VersionNumber"], 1, "EC-7");
    let response = aws
        .call_ec2("CreateLaunchTemplateVersion", build_demo_request(json!({"LaunchTemplateData": {"KeyName": "a"}})))
        .unwrap();
    assert_eq!(response["LaunchTemplateVersion"]["VersionNumber"], 5, "EC-1");
}

#[tokio::test]
async fn a_token_replays_only_the_same_request() {
    let aws = TestAccount::start(build_instant_config()).await;
    let create = |key: &str| {
        aws.call_ec2(
            "CreateLaunchTemplateVersion",
            build_demo_request(json!({"ClientToken": "t", "LaunchTemplateData": {"KeyName": key}})),
        )
    };
    assert_eq!(create("a").unwrap(), create("a").unwrap());
    assert_rejected("EC-2", create("b"), "IdempotentParameterMismatch");
    assert_eq!(aws.scope.get_mutation_counts().template_versions_created, 1);
}

#[tokio::test]
async fn parameters_name_the_newest_images() {
    let aws = TestAccount::start(build_instant_config()).await;
    let cases = [
        (
            "eks/optimized-ami/1.34/amazon-linux-2023/arm64/nvidia/recommended",
            "amazon-eks-node-al2023-arm64-nvidia-1.34-v*",
        ),
        ("eks/optimized-ami/1.32/amazon-linux-2/recommended", "amazon-eks-node-1.32-v2026*"),
        ("eks/optimized-ami/1.30/amazon-linux-2-gpu/recommended", "amazon-eks-gpu-node-1.30-v*"),
        ("bottlerocket/aws-k8s-1.35-nvidia-fips/x86_64/latest", "bottlerocket-aws-k8s-1.35-nvidia-fips-x86_64-v*"),
        (
            "ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.34",
            "Windows_Server-2022-English-Core-EKS_Optimized-?1.34-*",
        ),
    ];
    for (path_prefix, pattern) in cases {
        let response =
            aws.call_ec2("DescribeImages", json!({"Filters": [{"Name": "name", "Values": [pattern]}]})).unwrap();
        let images = response["Images"].as_array().unwrap();
        assert_eq!(images.len(), 2, "{pattern}");
        let newest = images.iter().max_by_key(|image| image["CreationDate"].as_str()).unwrap();
        assert_eq!(newest["ImageId"], aws.get_parameter(&format!("/aws/service/{path_prefix}/image_id")));
    }
}
