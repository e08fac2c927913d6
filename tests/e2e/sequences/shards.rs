//! One sequence over the pools of two shards.

use super::*;
use crate::environment::{ExpectedRollouts, MACHINE_POOL, POOL, assert_contains_all, build_machine_template_patch};
use jiff::{SignedDuration, Timestamp};
use sandbox::{Operator, OperatorOptions, aws::Fault, merge_json};

const STAGES: [&str; 3] = ["dev", "staging", "production"];
/// Each pool with its shard. Those named `lookup` have a managed launch template whose AMI is looked up.
const POOLS: [(&str, &str); 6] = [
    ("dev-a", "mine"),
    ("dev-lookup", "other"),
    ("staging-a", "other"),
    ("production-a", "mine"),
    ("production-b", "other"),
    ("production-lookup", "mine"),
];
const STAGING_SOAK: SignedDuration = SignedDuration::from_secs(2);

/// The environment's own operator is shard `mine`, and the returned one is shard `other`.
async fn start_shards() -> (TestEnvironment, Operator) {
    let env = TestEnvironment::start_with(build_options(&["--watch-filter=mine"])).await;
    let namespace_flag = format!("--standalone-namespace={}", env.namespace);
    let args = ["--watch-filter=other", "--settle=300ms", &namespace_flag].map(String::from).into();
    let options = OperatorOptions { name: "ekspool-other".into(), args, ..OperatorOptions::new(env.aws.endpoint()) };
    let other_shard = Operator::start(&env.control_plane, options).await.unwrap();
    (env, other_shard)
}

fn build_pool(name: &str, shard: &str, spec: Value) -> Value {
    let labels = json!({"environment": get_stage_name(name), "cluster.x-k8s.io/watch-filter": shard});
    POOL.build_object(name, json!({"metadata": {"labels": labels}, "spec": spec}))
}

/// Each stage has its own EKS cluster.
async fn create_fleet(env: &TestEnvironment) {
    STAGES.iter().for_each(|cluster| env.aws.get_default_scope().add_cluster(cluster, "1.34"));
    let stages = [
        build_stage("dev", json!({})),
        build_stage("staging", json!({"soak": format!("{STAGING_SOAK:#}")})),
        build_stage("production", json!({"maxConcurrent": "10%", "approval": "Manual"})),
    ];
    apply_object(env, &build_sequence(&stages)).await;
    for (name, shard) in POOLS {
        let rollout = json!({"amiUpdates": "Automatic", "kubernetesUpdates": "Automatic"});
        let template = name.ends_with("lookup").then(|| json!({"ami": {"eksLookupType": "AmazonLinux2023"}}));
        let spec = json!({"eksClusterName": get_stage_name(name), "rollout": rollout, "awsLaunchTemplate": template});
        apply_object(env, &build_pool(name, shard, TestEnvironment::build_standalone_spec(name, spec))).await;
    }
    for (name, _) in POOLS {
        env.wait_until_up_to_date(name).await;
    }
}

/// Approves stage `production` once it is next, and waits until every pool has rolled out.
async fn approve_and_finish(env: &TestEnvironment) {
    for (name, _) in POOLS.iter().filter(|(name, _)| get_stage_name(name) == "production") {
        wait_for_gate(env, name, "WaitingForStage", "`ekspool rollout approve fleet production`").await;
    }
    wait_for_phase(env, "WaitingForApproval").await;
    let output = env.run_cli(&["rollout", "approve", SEQUENCE_NAME, "production"], "").await.assert_exit_code(0);
    assert_contains_all(&output.stdout, &["approved 3 rollouts of stage production", "/production-b: "]);
    wait_for_phase(env, "Complete").await;
}

/// Compares the time of each pool's last rollout request with the end of the other pools' rollouts.
async fn assert_stage_order(env: &TestEnvironment) {
    let calls = list_rollout_calls(env);
    let mut rollouts = Vec::new();
    for (name, _) in POOLS {
        let started_at = calls.iter().rfind(|call| get_nodegroup_name(call) == name).unwrap().at;
        let pool = env.wait_until_up_to_date(name).await;
        let finished_at: Timestamp = pool["status"]["update"]["finishedAt"].as_str().unwrap().parse().unwrap();
        rollouts.push((started_at, finished_at, get_stage_name(name)));
    }
    rollouts.sort();
    let started_stages: Vec<_> = rollouts.iter().map(|(.., stage)| *stage).collect();
    assert_eq!(started_stages, POOLS.map(|(name, _)| get_stage_name(name)), "{rollouts:?}");
    for (index, (started_at, _, stage)) in rollouts.iter().enumerate().filter(|(_, (.., stage))| *stage != "dev") {
        for (_, finished_at, earlier_stage) in &rollouts[..index] {
            let soak = if *earlier_stage == "staging" { STAGING_SOAK } else { SignedDuration::ZERO };
            assert!(*started_at >= *finished_at + soak, "a rollout of {stage} started early: {rollouts:?}");
        }
    }
}

#[tokio::test]
async fn three_clusters_are_patched_and_upgraded_in_order() {
    let (mut env, mut other_shard) = start_shards().await;
    create_fleet(&env).await;
    let aws = env.aws.get_default_scope();

    let (action, outcome) = ("UpdateNodegroupVersion".into(), "PodEvictionFailure".into());
    env.aws.add_fault(Fault { action, outcome, r#match: Some("dev-a".into()), count: Some(3), account: None });
    aws.publish_amis();
    env.wait_until_stalled("dev-a", "UpdateFailed").await;
    env.wait_until_up_to_date_with("dev-lookup", |status| status["update"]["state"] == "Successful").await;
    let is_stalled = |sequence: &Value| get_condition(sequence, "Stalled")["reason"] == "UpdateFailed";
    let sequence = wait_until_sequence_matches(&env, "stalled", is_stalled).await;
    assert_eq!(
        (&sequence["status"]["currentStage"], &sequence["status"]["stages"][0]["failed"]),
        (&json!("dev"), &json!(1))
    );

    // Both shards restart, and the failed pool loses its status as it would in a move.
    env.operator.stop().await;
    env.patch(POOL, "dev-a", json!({"status": null})).await;
    other_shard.restart().await.unwrap();
    env.operator.restart().await.unwrap();
    env.wait_until_stalled("dev-a", "UpdateFailed").await;
    let failure = format!("stage dev of sequence fleet: pool {}/dev-a has a failed rollout", env.namespace);
    for (name, _) in POOLS.iter().filter(|(name, _)| get_stage_name(name) != "dev") {
        wait_for_gate(&env, name, "WaitingForStage", &failure).await;
    }
    let mut rolled = list_rolled_nodegroups(&env);
    rolled.sort();
    assert_eq!(rolled, ["dev-a", "dev-a", "dev-a", "dev-lookup"]);

    env.run_cli(&["retry", "dev-a"], "").await.assert_exit_code(0);
    approve_and_finish(&env).await;
    assert_stage_order(&env).await;
    let release = env.get_recommended_ami_parameter("1.34/amazon-linux-2023/x86_64/standard", "release_version");
    assert_eq!(env.get(POOL, "production-b").await["status"]["nodegroup"]["releaseVersion"], release);

    // The last stage's control plane is upgraded first, and the earlier approval does not cover its new targets.
    aws.set_cluster_version("production", "1.35");
    wait_for_gate(&env, "production-a", "WaitingForStage", "follows Kubernetes, and has seen version 1.34").await;
    ["staging", "dev"].iter().for_each(|cluster| aws.set_cluster_version(cluster, "1.35"));
    approve_and_finish(&env).await;
    assert_stage_order(&env).await;
    assert_eq!(env.get(POOL, "production-b").await["status"]["nodegroup"]["version"], "1.35");
    env.assert_invariants(ExpectedRollouts(2 * POOLS.len() + 3)).await;
}

#[tokio::test]
async fn machine_pool_edit_in_a_stopped_shard_delays_later_stages() {
    let (env, mut other_shard) = start_shards().await;
    apply_object(&env, &build_sequence(&["staging", "production"].map(|name| build_stage(name, json!({}))))).await;
    let pools = [("production-a", "mine"), ("staging-a", "other")];
    for (name, shard) in pools {
        let pool = build_pool(name, shard, json!({"eksNodegroupName": name, "scaling": {"minSize": 1, "maxSize": 5}}));
        apply_object(&env, &merge_json(pool, json!({"metadata": {"labels": {"ekspool.dev/managed": "true"}}}))).await;
        let machine = json!({
            "clusterName": "demo", "version": "v1.34.0", "bootstrap": {"dataSecretName": ""},
            "infrastructureRef": POOL.build_reference(name),
        });
        let spec = json!({"clusterName": "demo", "replicas": 1, "template": {"spec": machine}});
        apply_object(&env, &MACHINE_POOL.build_object(name, json!({"spec": spec}))).await;
        env.wait_until_up_to_date(name).await;
    }
    wait_for_phase(&env, "Complete").await;

    other_shard.stop().await;
    env.aws.get_default_scope().set_cluster_version("demo", "1.35");
    for name in ["staging-a", "production-a"] {
        patch_object(&env, MACHINE_POOL, name, build_machine_template_patch(json!({"version": "v1.35.0"}))).await;
    }
    wait_for_gate(&env, "production-a", "WaitingForStage", "staging-a is not up to date").await;
    other_shard.restart().await.unwrap();
    env.wait_until_up_to_date_with("production-a", |status| status["nodegroup"]["version"] == "1.35").await;
    assert_eq!(list_rolled_nodegroups(&env), ["staging-a", "production-a"]);
}
