//! Who controls a pool's size, and how status reports it.

use crate::environment::{ExpectedRollouts, POOL, TestEnvironment, assert_contains_all, get_condition};
use serde_json::{Value, json};

async fn wait_for_size_control(env: &TestEnvironment, name: &str, size_control: &str, replicas: i32) -> Value {
    env.wait_until_up_to_date_with(name, |status| {
        status["sizeControl"] == size_control && status["replicas"] == replicas
    })
    .await
}

async fn scale_with_kubectl(env: &TestEnvironment, replicas: i32) {
    let patch = json!({"spec": {"scaling": {"desiredSize": replicas}}});
    env.patch_with_kubectl(POOL, "web", patch, &["scale", "awsmmp", "web", &format!("--replicas={replicas}")]).await;
}

#[tokio::test]
async fn kubectl_scale_of_an_autoscaled_pool_is_reported_until_it_is_undone_or_applied() {
    let env = TestEnvironment::start().await;
    let build_manifest = |desired_size: Option<i32>| {
        let spec = json!({"scaling": {"desiredSize": desired_size, "initialSize": 3}});
        POOL.build_object("web", json!({"spec": TestEnvironment::build_standalone_spec("web", spec)})).to_string()
    };
    env.run_kubectl(&["apply", "-f", "-"], &build_manifest(None)).await.into_stdout().unwrap();
    env.create_pool_with_machine_pool("owned", json!({}), json!({})).await;
    wait_for_size_control(&env, "owned", "MachinePool", 2).await;
    wait_for_size_control(&env, "web", "Autoscaler", 3).await;

    scale_with_kubectl(&env, 4).await;
    let warning = get_condition(&wait_for_size_control(&env, "web", "ScaleOverride", 4).await, "Warning").clone();
    assert_eq!(warning["reason"], "AutoscalerOverridden");
    assert_contains_all(warning["message"].as_str().unwrap(), &["set it to 4", r#"{"desiredSize":null}"#]);

    // `initialSize` does not apply to a node group that exists.
    env.patch_pool_spec("web", json!({"scaling": {"desiredSize": null}})).await;
    assert!(get_condition(&wait_for_size_control(&env, "web", "Autoscaler", 4).await, "Warning").is_null());

    scale_with_kubectl(&env, 5).await;
    wait_for_size_control(&env, "web", "ScaleOverride", 5).await;
    env.run_kubectl(&["apply", "-f", "-"], &build_manifest(Some(5))).await.into_stdout().unwrap();
    let pool = wait_for_size_control(&env, "web", "DesiredSize", 5).await;
    assert_ne!(get_condition(&pool, "Warning")["reason"], "AutoscalerOverridden");
    env.assert_invariants(ExpectedRollouts(0)).await;
}
