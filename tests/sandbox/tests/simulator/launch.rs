//! The user data, volumes and resources with which instances launch and join.

use std::io::Write;

use base64::prelude::*;
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::fixture::{AL2023, TestAccount, assert_rejected, build_instant_config};

const NODE_CONFIG_HEADER: &str = "Content-Type: application/node.eks.aws\n\n";

fn build_node_config(certificate_authority: &str, kubelet_flag: &str) -> Vec<u8> {
    let cluster =
        json!({"name": "demo", "apiServerEndpoint": "a", "certificateAuthority": certificate_authority, "cidr": "b"});
    let spec = json!({"cluster": cluster, "kubelet": {"flags": [kubelet_flag]}});
    json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}).to_string().into_bytes()
}

fn build_multipart(headers: &str, body: &[u8]) -> Vec<u8> {
    [b"Content-Type: multipart/mixed; boundary=\"b\"\n\n--b\n".as_slice(), headers.as_bytes(), body, b"\n--b--\n"]
        .concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn build_root_volume(ebs: Value) -> Value {
    json!({"BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": ebs}]})
}

#[tokio::test]
async fn user_data_determines_whether_nodes_join() {
    let valid = build_node_config("Y2E=", "--v=2");
    let other_authority = BASE64_STANDARD.encode("-----BEGIN CERTIFICATE-----\nb3RoZXI=\n-----END CERTIFICATE-----\n");
    let role_label = build_node_config("Y2E=", "--node-labels=node-role.kubernetes.io/worker=true");
    let no_blank_line = build_multipart("Content-Type: text/x-shellscript\n", b"#!/bin/bash\n\ntrue");
    for (rule, is_custom, user_data, expected_status) in [
        ("NA-3", true, build_multipart(NODE_CONFIG_HEADER, &gzip(&valid)), "ACTIVE"),
        ("NA-3", true, build_multipart(NODE_CONFIG_HEADER, BASE64_STANDARD.encode(gzip(&valid)).as_bytes()), "ACTIVE"),
        ("NA-3", true, gzip(&valid), "ACTIVE"),
        ("NA-3", true, gzip(b"#!/bin/bash"), "CREATE_FAILED"),
        ("NA-13", false, no_blank_line, "CREATE_FAILED"),
        ("NA-14", true, build_node_config(&other_authority, "--v=2"), "CREATE_FAILED"),
        ("NA-15", false, build_multipart(NODE_CONFIG_HEADER, &role_label), "CREATE_FAILED"),
    ] {
        let aws = TestAccount::start(build_instant_config()).await;
        let mut data = json!({"UserData": BASE64_STANDARD.encode(user_data)});
        if is_custom {
            data["ImageId"] = aws.get_parameter(&format!("{AL2023}/image_id"));
        }
        aws.create_from_template(data, json!({})).unwrap();
        assert_eq!(aws.describe_nodegroup()["status"], expected_status, "{rule}");
    }
}

#[tokio::test]
async fn an_invalid_volume_or_a_missing_key_pair_is_rejected() {
    for (rule, data, expected) in [
        ("EC-12", json!({"KeyName": "deleted"}), "does not exist"),
        ("EC-13", build_root_volume(json!({"VolumeType": "io1", "Iops": 1000, "Throughput": 200})), "throughput"),
        ("EC-14", build_root_volume(json!({"VolumeSize": 10})), "smaller than snapshot"),
    ] {
        let aws = TestAccount::start(build_instant_config()).await;
        aws.scope.remove_ec2_resource("deleted");
        assert_rejected(rule, aws.create_from_template(data, json!({})), expected);
    }
}

#[tokio::test]
async fn an_instance_type_that_no_zone_offers_fails_asynchronously() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.scope.remove_offering("m5.large", "us-east-1a");
    aws.create_nodegroup(json!({"instanceTypes": ["m5.large"]})).unwrap();
    assert_eq!(aws.describe_nodegroup()["health"]["issues"][0]["code"], "AsgInstanceLaunchFailures", "EC-15");
}
