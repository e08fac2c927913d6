//! Changes of the cluster that its node groups must follow.

use crate::environment::{ExpectedRollouts, TestEnvironment, assert_contains_all, get_condition};
use serde_json::{Value, json};

/// CL-6: the successor is appended to the trust bundle, and the outgoing certificate authority is removed later.
#[tokio::test]
async fn certificate_authority_rotation_causes_one_rollout_of_a_custom_ami() {
    let env = TestEnvironment::start().await;
    let [outgoing, successor] =
        ["outgoing", "successor"].map(|name| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap().cert.pem());
    let set_trust_bundle = |pem: &str| {
        let cluster = env.call_aws_out_of_band("eks", "DescribeCluster", json!({"name": "demo"}))["cluster"].take();
        env.close_predictions();
        env.aws.get_default_scope().set_cluster_endpoint("demo", cluster["endpoint"].as_str().unwrap(), pem);
    };
    set_trust_bundle(&outgoing);
    let template = json!({"ami": {"eksLookupType": "AmazonLinux2023"}});
    env.create_standalone_pool("custom", json!({"awsLaunchTemplate": template, "rollout": {"hold": true}})).await;
    env.create_standalone_pool("merged", json!({"awsLaunchTemplate": {"userData": {"script": "true"}}})).await;
    for name in ["custom", "merged"] {
        env.wait_until_up_to_date(name).await;
    }

    set_trust_bundle(&format!("{outgoing}{successor}"));
    let pool =
        env.wait_until_pool_matches("custom", "held", |pool| pool["status"]["pending"]["reason"] == "Held").await;
    assert_eq!(get_condition(&pool, "Warning")["reason"], "CertificateAuthorityRotated");
    env.patch_pool_spec("custom", json!({"rollout": null})).await;
    let pool = env.wait_until_up_to_date("custom").await;
    assert_eq!(*get_condition(&pool, "Warning"), Value::Null);
    let cluster = env.call_aws_out_of_band("eks", "DescribeCluster", json!({"name": "demo"}))["cluster"].take();
    assert_contains_all(&env.get_user_data("custom"), &[cluster["certificateAuthority"]["data"].as_str().unwrap()]);

    set_trust_bundle(&successor);
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// CL-5, UV-7: the procedure in docs/rollouts.md.
#[tokio::test]
async fn pool_follows_a_cluster_rollback_that_is_made_with_the_documented_steps() {
    let env = TestEnvironment::start().await;
    let set_cluster_version = |version: &str| {
        env.call_aws_out_of_band("eks", "UpdateClusterVersion", json!({"name": "demo", "version": version}));
        env.aws.get_default_scope().complete_operations();
    };
    set_cluster_version("1.35");
    env.create_standalone_pool("web", json!({"version": "1.35"})).await;
    env.wait_until_up_to_date("web").await;

    env.patch_pool_spec("web", json!({"version": "1.34"})).await;
    let warning = env.wait_for_condition_reason("web", "Warning", "VersionDiffers").await;
    assert!(warning.contains("update-nodegroup-version") && !warning.contains("never"), "{warning}");
    let request = json!({"clusterName": "demo", "nodegroupName": "web", "version": "1.34"});
    env.call_aws_out_of_band("eks", "UpdateNodegroupVersion", request);
    env.wait_until_up_to_date_with("web", |status| status["nodegroup"]["version"] == "1.34").await;
    set_cluster_version("1.34");
    env.assert_invariants(ExpectedRollouts(0)).await;
}
