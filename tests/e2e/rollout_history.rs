//! `ekspool rollout history`, and the rollouts that no edit of the pool requested.

use crate::{
    byo::build_byo_template_spec,
    environment::{ExpectedRollouts, POOL, TestEnvironment, assert_contains_all, merge_json},
};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::{Value, json};

const EDITS: &str = "ekspool.dev/edits";

async fn patch_as_user(env: &TestEnvironment, username: &str, patch: Value) {
    let (text, user_flag) = (patch.to_string(), format!("--as={username}"));
    let args = ["patch", "awsmmp", "web", "--type=merge", "-p", &text, &user_flag, "--as-group=system:masters"];
    env.patch_with_kubectl(POOL, "web", patch, &args).await;
}

/// The entries, once there are `entry_count` and the pool is up to date.
async fn wait_for_history(env: &TestEnvironment, entry_count: usize) -> Vec<Value> {
    env.wait_until_up_to_date_with("web", |status| status["history"][entry_count - 1]["result"] == "Succeeded").await;
    let output = env.run_cli(&["rollout", "history", "web", "-o", "json"], "").await.assert_exit_code(0);
    let entries = output.parse_json().as_array().unwrap().clone();
    assert_eq!(entries.len(), entry_count, "{entries:#?}");
    entries
}

fn get_trigger_and_editors(entry: &Value) -> Value {
    json!([entry["trigger"], entry["editors"]])
}

#[tokio::test]
async fn history_tells_an_edit_from_drift_and_from_a_followed_ami() {
    let env = TestEnvironment::start().await;
    let spec = merge_json(build_byo_template_spec(DEMO_TEMPLATE, 1), json!({"rollout": {"amiUpdates": "Automatic"}}));
    env.create_standalone_pool("web", spec).await;
    env.wait_until_up_to_date("web").await;
    let output = env.run_cli(&["rollout", "history", "web"], "").await.assert_exit_code(0);
    assert_contains_all(&output.stderr, &["has no rollouts"]);
    env.run_cli(&["rollout", "history", "unknown"], "").await.assert_exit_code(1);

    let own_value = json!({"annotations": {EDITS: r#"[{"number":7,"user":"someone-else"}]"#}});
    patch_as_user(&env, "ann", json!({"metadata": own_value, "spec": build_byo_template_spec(DEMO_TEMPLATE, 2)})).await;
    patch_as_user(&env, "bob", json!({"metadata": own_value, "spec": {"labels": {"a": "b"}}})).await;
    assert_eq!(get_trigger_and_editors(&wait_for_history(&env, 1).await[0]), json!(["Edit", ["ann"]]));

    env.close_predictions();
    env.aws.get_default_scope().publish_amis();
    assert_eq!(get_trigger_and_editors(&wait_for_history(&env, 2).await[1]), json!(["Dependency", []]));
    assert_eq!(env.list_events("web", "DriftRepaired").await.len(), 0);

    let template = json!({"id": DEMO_TEMPLATE, "version": "3"});
    let request = json!({"clusterName": "demo", "nodegroupName": "web", "launchTemplate": template});
    env.call_aws_out_of_band("eks", "UpdateNodegroupVersion", request);
    env.wait_for_event("web", "DriftRepaired", "launchTemplate.version: 3 -> 2").await;
    assert_eq!(get_trigger_and_editors(&wait_for_history(&env, 3).await[2]), json!(["Drift", []]));

    let output = env.run_cli(&["rollout", "history", "web"], "").await.assert_exit_code(0);
    let expected_lines = [
        "1. Rollout to template version 2",
        "Result:   Succeeded",
        "Finished: 20",
        "Editors:  ann\n",
        "Change:   launchTemplate.version: 1 -> 2",
        "Trigger:  Drift",
    ];
    assert_contains_all(&output.stdout, &expected_lines);
    env.assert_invariants(ExpectedRollouts(3)).await;
}

/// Flux, and Argo CD's server-side diff, compare the result of a dry run with the stored object.
#[tokio::test]
async fn replacement_is_in_the_history_and_an_unchanged_manifest_shows_no_drift() {
    let env = TestEnvironment::start().await;
    let spec = json!({"scaling": {"minSize": 0, "desiredSize": 0}, "rollout": {"blueGreen": {"soak": "1s"}}});
    let manifest = POOL.build_object("web", json!({"spec": TestEnvironment::build_standalone_spec("web", spec)}));
    let apply = ["apply", "-f", "-", "--server-side"];
    env.run_kubectl(&apply, &manifest.to_string()).await.into_stdout().unwrap();
    env.wait_until_up_to_date("web").await;
    env.close_predictions();

    let restart = json!({"metadata": {"annotations": {"ekspool.dev/restart": jiff::Timestamp::now()}}});
    patch_as_user(&env, "ann", restart).await;
    let entry = wait_for_history(&env, 1).await.remove(0);
    let stored = env.get(POOL, "web").await;
    assert_eq!(get_trigger_and_editors(&entry), json!(["Edit", ["ann"]]));
    assert_eq!((&entry["method"], &entry["target"]), (&json!("Replacement"), &stored["status"]["nodegroup"]["name"]));
    assert_contains_all(entry["changes"][0].as_str().unwrap(), &["restart"]);

    let dry_run = [&apply[..], &["--dry-run=server", "-o", "json", "--as=flux", "--as-group=system:masters"]].concat();
    let output = env.run_kubectl(&dry_run, &manifest.to_string()).await.into_stdout().unwrap();
    let applied: Value = serde_json::from_str(&output).unwrap();
    for field in ["annotations", "labels", "generation"] {
        assert_eq!(applied["metadata"][field], stored["metadata"][field], "{field}");
    }
}
