//! The output of `ekspool takeover`. `safety::management_clusters` tests the transfer itself.

use crate::environment::{POOL, TestEnvironment, assert_contains_all};
use serde_json::{Value, json};

async fn get_takeover_annotation(env: &TestEnvironment, name: &str) -> Value {
    env.get(POOL, name).await["metadata"]["annotations"]["ekspool.dev/take-over-from"].take()
}

#[tokio::test]
async fn takeover_is_rejected_without_a_foreign_management_cluster() {
    let env = TestEnvironment::start().await;
    env.create_unowned_nodegroup("unowned", json!({})).await;
    env.create_standalone_pool("unowned", json!({})).await;
    env.create_standalone_pool("web", json!({})).await;
    env.wait_until_stalled("unowned", "NodegroupNotOwned").await;
    env.wait_until_up_to_date("web").await;
    for (name, expected) in [("web", "has nothing to take over"), ("unowned", "another cause, NodegroupNotOwned")] {
        let output = env.run_cli(&["takeover", name], "").await.assert_exit_code(1);
        assert_contains_all(&output.stderr, &[name, expected]);
        assert_eq!(get_takeover_annotation(&env, name).await, Value::Null);
    }
}

#[tokio::test]
async fn status_suggests_takeover_and_then_waits_for_the_operator() {
    let env = TestEnvironment::start().await;
    env.create_unowned_nodegroup("web", json!({})).await;
    let tags = json!({
        "ekspool.dev/owner": format!("{}/web", env.namespace),
        "ekspool.dev/management-cluster": "other-uid",
    });
    let request = json!({"resourceArn": env.get_nodegroup("web")["nodegroupArn"], "tags": tags});
    env.call_aws_out_of_band("eks", "TagResource", request);
    env.create_standalone_pool("web", json!({})).await;
    env.wait_until_stalled("web", "NodegroupNotOwned").await;
    let summary = env.run_cli(&["status", "web", "-o", "json"], "").await.parse_json();
    assert_contains_all(summary["next"].as_str().unwrap(), &["other-uid", "ekspool takeover web"]);

    env.close_predictions();
    env.run_cli(&["takeover", "web", "unknown"], "").await.assert_exit_code(1);
    assert_eq!(get_takeover_annotation(&env, "web").await, Value::Null);
    let output = env.run_cli(&["takeover", "web"], "").await.assert_exit_code(0);
    assert_contains_all(&output.stdout, &["management cluster other-uid", "previous owner", "Stalled"]);
    env.run_cli(&["status", "web", "--watch", "--timeout", "90s"], "").await.assert_exit_code(0);
}
