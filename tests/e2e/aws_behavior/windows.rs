//! Windows releases, their expiry, and custom Windows AMIs.

use crate::environment::{ExpectedRollouts, TestEnvironment, assert_contains_all, get_condition};
use serde_json::{Value, json};

const PARAMETER: &str = "/aws/service/ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.34";
const AMI_TYPE: &str = "WINDOWS_CORE_2022_x86_64";

fn get_recommended(env: &TestEnvironment, field: &str) -> Value {
    let response = env.call_aws_out_of_band("ssm", "GetParameter", json!({"Name": PARAMETER}));
    serde_json::from_str::<Value>(response["Parameter"]["Value"].as_str().unwrap()).unwrap()[field].take()
}

/// SSM-6, AMI-12: the recommended release is in the parent parameter, and a release expires after four months.
#[tokio::test]
async fn expired_release_is_reported_and_the_recommended_one_can_be_followed() {
    let env = TestEnvironment::start().await;
    let scaling = json!({"minSize": 0, "desiredSize": 0});
    let spec = json!({"amiType": AMI_TYPE, "amiVersion": "1.34-2025.10.17", "scaling": scaling});
    env.create_standalone_pool("windows", spec).await;
    let pool = env.wait_until_up_to_date("windows").await;
    assert_eq!(pool["status"]["available"]["ami"], get_recommended(&env, "release_version"));
    let warning = env.wait_for_condition_reason("windows", "Warning", "AmiExpiring").await;
    assert_contains_all(&warning, &["1.34-2025.10.17", "2026-02-17"]);

    env.patch_pool_spec("windows", json!({"amiVersion": null, "rollout": {"amiUpdates": "Automatic"}})).await;
    let pool = env.wait_until_up_to_date("windows").await;
    assert_eq!(env.get_nodegroup("windows")["releaseVersion"], get_recommended(&env, "release_version"));
    assert_eq!(*get_condition(&pool, "Warning"), Value::Null);
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// AMI-7: the node role of a custom Windows AMI needs another RBAC group.
#[tokio::test]
async fn custom_ami_causes_a_warning_about_the_kube_proxy_group() {
    let env = TestEnvironment::start().await;
    let template = json!({"ami": {"id": get_recommended(&env, "image_id")}});
    env.create_standalone_pool("windows", json!({"awsLaunchTemplate": template})).await;
    let pool = env.wait_until_up_to_date("windows").await;
    assert_contains_all(&get_condition(&pool, "Warning")["message"].to_string(), &["eks:kube-proxy-windows"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}
