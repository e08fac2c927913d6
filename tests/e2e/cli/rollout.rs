//! The CLI's view of a replacement. The pool has no nodes, so it needs no workload cluster.

use super::{apply_manifests, build_standalone_pool, to_yaml_stream};
use crate::environment::{POOL, TestEnvironment, assert_contains_all, cli::CommandOutput, merge_json};
use serde_json::{Value, json};

fn build_empty_pool_manifest(spec: Value) -> String {
    let scaling = json!({"scaling": {"minSize": 0, "desiredSize": 0}});
    to_yaml_stream(&[build_standalone_pool("web", merge_json(scaling, spec))])
}

async fn start_with_pool(manifest: &str) -> TestEnvironment {
    let env = TestEnvironment::start().await;
    apply_manifests(&env, manifest).await;
    env.wait_until_up_to_date("web").await;
    env.close_predictions();
    env
}

async fn watch_status(env: &TestEnvironment) -> CommandOutput {
    env.run_cli(&["status", "web", "--watch", "--timeout", "90s"], "").await
}

#[tokio::test]
async fn plan_reports_a_replacement_and_its_rollback() {
    let rollout = json!({"replacementPolicy": "IfRequired", "blueGreen": {"promotion": "Manual"}});
    let original = build_empty_pool_manifest(json!({"rollout": rollout, "capacityType": "onDemand"}));
    let edited = build_empty_pool_manifest(json!({"rollout": rollout, "capacityType": "spot"}));
    let env = start_with_pool(&original).await;

    let output = env.run_cli(&["plan", "-f", "-"], &edited).await.assert_exit_code(2);
    assert_contains_all(
        &output.stdout,
        &["/web: replace 0 nodes", "replaces node group web with web-", "0 nodes at the peak", "capacityType"],
    );
    let plans = env.run_cli(&["plan", "-f", "-", "-o", "json"], &edited).await.assert_exit_code(2).parse_json();
    assert_eq!(plans[0]["action"], "replace");
    assert_eq!(env.list_successful_requests("CreateNodegroup").len(), 1);

    apply_manifests(&env, &edited).await;
    watch_status(&env).await.assert_exit_code(3);
    let green_name = env.get(POOL, "web").await["status"]["replacement"]["to"].take();
    assert_eq!(plans[0]["replacement"], json!({"from": "web", "to": green_name, "peakNodes": 0, "rollback": false}));
    let output = env.run_cli(&["plan", "-f", "-"], &original).await.assert_exit_code(2);
    assert_contains_all(&output.stdout, &["rolls back the replacement in progress", "and web stays"]);
}

#[tokio::test]
async fn restart_replaces_the_nodegroup_and_promote_requires_phase_soaking() {
    let manifest = build_empty_pool_manifest(json!({"rollout": {"blueGreen": {"promotion": "Manual"}}}));
    let env = start_with_pool(&manifest).await;
    let output = env.run_cli(&["rollout", "promote", "web"], "").await.assert_exit_code(1);
    assert_contains_all(&output.stderr, &["web cannot be promoted", "requires phase Soaking"]);
    env.run_cli(&["rollout", "restart", "web", "unknown"], "").await.assert_exit_code(1);
    let annotations = env.get(POOL, "web").await["metadata"]["annotations"].take();
    assert!(annotations["ekspool.dev/promote"].is_null() && annotations["ekspool.dev/restart"].is_null());

    env.run_cli(&["rollout", "restart", "web"], "").await.assert_exit_code(0);
    let output = watch_status(&env).await.assert_exit_code(3);
    assert_contains_all(&output.stdout, &["WaitingForPromotion", "Soaking, node group web -> web-"]);
    let output = env.run_cli(&["status", "web"], "").await.assert_exit_code(0);
    assert_contains_all(&output.stdout, &["Replacement:  Soaking", "ekspool rollout promote"]);
    let output = env.run_cli(&["rollout", "restart", "web"], "").await.assert_exit_code(1);
    assert_contains_all(&output.stderr, &["a replacement is in progress"]);

    let green_name = env.get(POOL, "web").await["status"]["replacement"]["to"].take();
    env.run_cli(&["rollout", "promote", "web"], "").await.assert_exit_code(0);
    watch_status(&env).await.assert_exit_code(0);
    assert_eq!(env.get(POOL, "web").await["status"]["nodegroup"]["name"], green_name);
    assert_eq!(env.list_successful_requests("DeleteNodegroup").len(), 1);
}
