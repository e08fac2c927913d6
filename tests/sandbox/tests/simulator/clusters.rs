//! Clusters, access entries and AMI releases.

use sandbox::aws::{ACCOUNT, SimConfig};
use serde_json::json;

use crate::fixture::{AL2023, LONG_DURATION, TestAccount, assert_rejected, build_instant_config};

#[tokio::test]
async fn a_cluster_is_upgraded_by_one_minor_version() {
    let aws = TestAccount::start(SimConfig { version_update_duration: LONG_DURATION, ..build_instant_config() }).await;
    let upgrade = |version| aws.call_eks("UpdateClusterVersion", json!({"version": version}));
    let get_state = || {
        let cluster = aws.call_eks("DescribeCluster", json!({})).unwrap()["cluster"].take();
        json!([cluster["status"], cluster["version"]])
    };
    assert_rejected("CL-2", upgrade("1.36"), "from 1.34 to 1.36");
    upgrade("1.35").unwrap();
    assert_eq!(get_state(), json!(["UPDATING", "1.34"]));
    assert_rejected("CL-2", upgrade("1.35"), "ResourceInUseException");
    aws.scope.complete_operations();
    assert_eq!(get_state(), json!(["ACTIVE", "1.35"]));
}

#[tokio::test]
async fn a_cluster_is_rolled_back_after_its_nodegroups() {
    let aws = TestAccount::start(build_instant_config()).await;
    let set_version = |version| aws.call_eks("UpdateClusterVersion", json!({"version": version}));
    assert_rejected("CL-5", set_version("1.33"), "from 1.34 to 1.33");
    set_version("1.35").unwrap();
    aws.create_nodegroup(json!({})).unwrap();
    assert_rejected("CL-5", set_version("1.34"), "a node group runs version 1.35");
    aws.call_eks("UpdateNodegroupVersion", json!({"version": "1.34"})).unwrap();
    assert_eq!(set_version("1.34").unwrap()["update"]["type"], "VersionRollback");
    assert_rejected("CL-5", set_version("1.33"), "from 1.34 to 1.33");
}

#[tokio::test]
async fn a_cluster_is_deleted_only_without_nodegroups() {
    let aws = TestAccount::start(SimConfig { delete_duration: LONG_DURATION, ..build_instant_config() }).await;
    aws.create_nodegroup(json!({})).unwrap();
    assert_rejected("CL-3", aws.call_eks("DeleteCluster", json!({})), "Cluster has nodegroups attached");
    aws.call_eks("DeleteNodegroup", json!({})).unwrap();
    aws.scope.complete_operations();
    assert_eq!(aws.call_eks("DeleteCluster", json!({})).unwrap()["cluster"]["status"], "DELETING");
    assert_rejected("CL-4", aws.create_nodegroup(json!({})), "not in ACTIVE status");
    aws.scope.complete_operations();
    assert_rejected("CL-3", aws.call_eks("DescribeCluster", json!({})), "ResourceNotFoundException");
}

#[tokio::test]
async fn an_invalid_access_entry_is_rejected() {
    let aws = TestAccount::start(build_instant_config()).await;
    let create_entry = |resource: &str, group: &str| {
        let principal_arn = format!("arn:aws:iam::{ACCOUNT}:{resource}");
        aws.call_eks("CreateAccessEntry", json!({"principalArn": principal_arn, "kubernetesGroups": [group]}))
    };
    assert_rejected("AE-1", create_entry("role/missing", "viewers"), "principalArn is invalid");
    assert_rejected("AE-1", create_entry("user/alice", "system:masters"), "cannot start with system:");
    create_entry("user/alice", "viewers").unwrap();
    assert_rejected("AE-1", create_entry("user/alice", "viewers"), "ResourceInUseException");
    aws.scope.set_authentication_mode("demo", "CONFIG_MAP");
    assert_rejected("AE-3", create_entry("user/bob", "viewers"), "authentication mode");
}

#[tokio::test]
async fn the_releases_path_publishes_newer_amis() {
    let aws = TestAccount::start(build_instant_config()).await;
    let parameter_name = format!("{AL2023}/image_id");
    let previous_image_id = aws.get_parameter(&parameter_name);
    assert_eq!(aws.send("", "", "/_sim/releases", "{}".into()).await.unwrap().0, 200);
    assert_ne!(aws.get_parameter(&parameter_name), previous_image_id);
}
