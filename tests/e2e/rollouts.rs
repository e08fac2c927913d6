//! When a rollout starts, and how a failed rollout is handled.

use crate::{
    byo::build_byo_template_spec,
    environment::{
        EnvironmentOptions, ExpectedRollouts, MACHINE_POOL, POOL, TestEnvironment, assert_contains_all,
        build_machine_template_patch, get_condition, merge_json, wait_until_equal,
    },
};
use jiff::{Timestamp, ToSpan, tz::TimeZone};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::{Value, json};

/// Regression test for report R24. UV-3: the target version must be the cluster's or the node group's. UV-6: one call
/// can change both the Kubernetes version and the template version.
#[tokio::test]
async fn kubernetes_and_template_versions_change_in_one_call_after_the_cluster_upgrade() {
    let env = TestEnvironment::start().await;
    env.aws.get_default_scope().set_cluster_version("demo", "1.32");
    env.create_pool_with_machine_pool(
        "web",
        build_byo_template_spec(DEMO_TEMPLATE, 1),
        build_machine_template_patch(json!({"version": "v1.31.4"})),
    )
    .await;
    env.wait_until_up_to_date("web").await;
    assert_contains_all(&env.wait_for_condition_reason("web", "Warning", "VersionDiffers").await, &["1.31", "1.32"]);

    env.patch(MACHINE_POOL, "web", build_machine_template_patch(json!({"version": "v1.34.0"}))).await;
    env.wait_for_up_to_date_reason("web", "WaitingForControlPlane").await;
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    assert_contains_all(&env.wait_for_up_to_date_reason("web", "WaitingForControlPlane").await, &["1.34", "1.32"]);
    env.aws.get_default_scope().set_cluster_version("demo", "1.34");
    env.wait_until_up_to_date_with("web", |status| status["nodegroup"]["version"] == "1.34").await;
    assert_eq!(
        (
            &env.list_rollout_requests()[0]["launchTemplate"]["version"],
            &env.list_rollout_requests()[0]["releaseVersion"]
        ),
        (&json!("2"), &Value::Null)
    );
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// UV-3: the target version must be the cluster's or the node group's.
#[tokio::test]
async fn unsupported_target_version_stalls_the_pool() {
    let env = TestEnvironment::start().await;
    env.aws.get_default_scope().set_cluster_version("demo", "1.32");
    env.create_standalone_pool("al2", json!({"amiType": "AL2_x86_64", "version": "1.32"})).await;
    env.wait_until_up_to_date("al2").await;
    env.aws.get_default_scope().set_cluster_version("demo", "1.34");
    for (version, text) in [("1.33", "request 1.34"), ("1.34", "AL2 images end")] {
        env.patch_pool_spec("al2", json!({"version": version})).await;
        assert_contains_all(&env.wait_until_stalled("al2", "VersionInvalid").await, &[text]);
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for report R4.
#[tokio::test]
async fn new_ami_is_reported_and_applied_only_on_request() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", json!({})).await;
    let first_release = env.wait_until_up_to_date("web").await["status"]["nodegroup"]["releaseVersion"].clone();
    env.aws.get_default_scope().publish_amis();
    let newer_release = env.get_recommended_ami_parameter("1.34/amazon-linux-2023/x86_64/standard", "release_version");
    env.wait_until_up_to_date_with("web", |status| status["available"]["ami"] == newer_release).await;
    assert_contains_all(&env.operator.fetch_metrics().await.unwrap(), &[r#"ekspool_pools{state="newer_available"} 1"#]);
    assert_eq!(env.list_rollout_requests().len(), 0);

    env.patch_pool_spec("web", json!({"rollout": {"amiUpdates": "Automatic"}})).await;
    assert_eq!(env.wait_until_up_to_date("web").await["status"]["nodegroup"]["releaseVersion"], newer_release);
    env.patch_pool_spec("web", json!({"rollout": null, "amiVersion": "1.33.0-20260101"})).await;
    assert_contains_all(&env.wait_until_stalled("web", "VersionInvalid").await, &["spec.amiVersion"]);
    env.patch_pool_spec("web", json!({"amiVersion": first_release})).await;
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(2)).await;
}

/// Regression test for reports R1, R22.
#[tokio::test]
async fn edits_within_the_settle_period_cause_one_rollout_and_scaling_is_immediate() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--settle=12s"])).await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 1)).await;
    env.wait_until_up_to_date("web").await;
    env.patch_pool_spec(
        "web",
        merge_json(
            build_byo_template_spec(DEMO_TEMPLATE, 2),
            json!({"labels": {"a": "b"}, "scaling": {"desiredSize": 3}}),
        ),
    )
    .await;
    env.wait_for_up_to_date_reason("web", "Settling").await;
    assert_eq!(env.list_mutation_actions(), ["CreateNodegroup", "UpdateNodegroupConfig"]);
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 3)).await;
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// Regression test for reports R20, R27.
#[tokio::test]
async fn edits_during_a_rollout_cause_one_more_rollout_and_block_no_other_pool() {
    let env = TestEnvironment::start_with(EnvironmentOptions::default().with_blocked_rollouts()).await;
    for name in ["web", "other"] {
        env.create_standalone_pool(name, build_byo_template_spec(DEMO_TEMPLATE, 1)).await;
        env.wait_until_up_to_date(name).await;
    }
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    assert_contains_all(&env.wait_for_up_to_date_reason("web", "Rolling").await, &["cannot stop"]);
    env.patch_pool_spec(
        "web",
        merge_json(build_byo_template_spec(DEMO_TEMPLATE, 3), json!({"scaling": {"desiredSize": 3}})),
    )
    .await;

    // EKS still reports version 1, but reverting to it needs a second rollout.
    let revert_patch = json!({"spec": build_byo_template_spec(DEMO_TEMPLATE, 1)});
    let warnings = env.patch_and_get_warnings(POOL, "web", revert_patch).await;
    assert_contains_all(&warnings, &["replaces 3 nodes", "versionNumber: 2 -> 1"]);
    env.wait_until_pool_matches("web", "a pending revert", |pool| {
        pool["status"]["pending"]["changes"][0] == "launchTemplate.version: 2 -> 1"
    })
    .await;
    env.patch_pool_spec("other", json!({"scaling": {"desiredSize": 3}})).await;
    env.wait_until_up_to_date("other").await;

    for rollout_count in [1, 2] {
        wait_until_equal("the rollout count", rollout_count, async || env.list_rollout_requests().len()).await;
        env.aws.get_default_scope().complete_operations();
    }
    assert_eq!(env.wait_until_up_to_date("web").await["status"]["launchTemplateVersion"], "1");
    assert_eq!(
        env.list_mutation_actions()[2..],
        ["UpdateNodegroupVersion", "UpdateNodegroupConfig", "UpdateNodegroupConfig", "UpdateNodegroupVersion"]
    );
    env.assert_invariants(ExpectedRollouts(2)).await;
}

/// An edit is compared with the target of the running rollout, for each field that a rollout can change.
#[tokio::test]
async fn edit_during_a_rollout_causes_another_only_if_the_target_differs() {
    let env = TestEnvironment::start_with(EnvironmentOptions::default().with_blocked_rollouts()).await;
    let get_release = || env.get_recommended_ami_parameter("1.34/amazon-linux-2023/x86_64/standard", "release_version");
    let first_release = get_release();
    env.aws.get_default_scope().publish_amis();
    let build_key_spec = |name| json!({"awsLaunchTemplate": {"sshKeyName": name}});
    let unpinned = json!({"awsLaunchTemplate": {"versionNumber": null}});
    let build_pinned_spec = |release: &str| json!({"amiVersion": release});
    let pools = [
        ("key-reverted", build_key_spec("a"), build_key_spec("b"), build_key_spec("a"), true),
        ("key-kept", build_key_spec("a"), build_key_spec("b"), json!({"labels": {"a": "b"}}), false),
        (
            "release-reverted",
            build_pinned_spec(&first_release),
            build_pinned_spec(&get_release()),
            build_pinned_spec(&first_release),
            true,
        ),
        (
            "release-unpinned",
            build_pinned_spec(&first_release),
            build_pinned_spec(&get_release()),
            json!({"amiVersion": null}),
            false,
        ),
        (
            "version-unpinned",
            build_byo_template_spec(DEMO_TEMPLATE, 1),
            build_byo_template_spec(DEMO_TEMPLATE, 2),
            unpinned,
            false,
        ),
    ];
    let scenarios = pools.map(async |(name, initial_spec, rollout_edit, concurrent_edit, expects_second_rollout)| {
        env.create_standalone_pool(name, initial_spec).await;
        env.wait_until_up_to_date(name).await;
        env.patch_pool_spec(name, rollout_edit).await;
        env.wait_for_up_to_date_reason(name, "Rolling").await;
        env.patch_pool_spec(name, concurrent_edit).await;
        let pool = env.wait_until_pool_matches(name, "the edit to be observed", |_| true).await;
        assert_eq!(pool["status"]["pending"].is_object(), expects_second_rollout, "{name}");
        name
    });
    let names = futures::future::join_all(scenarios).await;
    for rollout_count in [5, 7] {
        wait_until_equal("the rollout count", rollout_count, async || env.list_rollout_requests().len()).await;
        env.aws.get_default_scope().complete_operations();
    }
    for name in names {
        env.wait_until_up_to_date(name).await;
    }
    env.assert_invariants(ExpectedRollouts(7)).await;
}

/// Regression test for reports R5, R7.
#[tokio::test]
async fn hold_and_maintenance_window_delay_a_rollout() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool(
        "web",
        merge_json(build_byo_template_spec(DEMO_TEMPLATE, 1), json!({"rollout": {"hold": true}})),
    )
    .await;
    env.wait_until_up_to_date("web").await;
    env.patch_pool_spec(
        "web",
        merge_json(build_byo_template_spec(DEMO_TEMPLATE, 2), json!({"scaling": {"desiredSize": 3}})),
    )
    .await;
    let pool = env
        .wait_until_pool_matches("web", "held and scaled", |pool| {
            pool["status"]["pending"]["reason"] == "Held" && pool["status"]["replicas"] == 3
        })
        .await;
    assert_eq!(pool["status"]["pending"]["changes"][0], "launchTemplate.version: 1 -> 2");

    let window_start = Timestamp::now().to_zoned(TimeZone::UTC).checked_add(3.hours()).unwrap();
    let window = json!({"schedule": format!("0 {} * * *", window_start.hour()), "duration": "1h"});
    let unhold_patch = json!({"spec": {"rollout": {"hold": null, "window": window}}});
    let warnings = env.patch_and_get_warnings(POOL, "web", unhold_patch).await;
    assert_contains_all(&warnings, &["replaces 3 nodes in the next rollout.window", "version: 1 -> 2"]);
    env.wait_for_up_to_date_reason("web", "OutsideWindow").await;
    assert_eq!(
        env.get(POOL, "web").await["status"]["pending"]["until"],
        window_start.strftime("%Y-%m-%dT%H:00:00Z").to_string()
    );
    assert_eq!(env.list_rollout_requests().len(), 0);
    env.patch_pool_spec("web", json!({"rollout": {"window": {"duration": "24h"}, "force": true}})).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.list_rollout_requests()[0]["force"], true);
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// Regression test for reports R21, R27. UV-14: after a failed update the node group is `ACTIVE` with its old settings.
#[tokio::test]
async fn failing_rollout_gets_three_attempts_across_restarts() {
    let mut env = TestEnvironment::start().await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 1)).await;
    env.wait_until_up_to_date("web").await;
    env.inject_fault("UpdateNodegroupVersion", "PodEvictionFailure", 4);
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    env.wait_for_event("web", "RollFailed", "PodEvictionFailure").await;
    env.operator.restart().await.unwrap();
    let message = env.wait_until_stalled("web", "UpdateFailed").await;
    let update = env.get(POOL, "web").await["status"]["update"].take();
    assert_contains_all(
        &message,
        &[
            update["id"].as_str().unwrap(),
            "PodEvictionFailure",
            update["errors"][0]["resourceIDs"][0].as_str().unwrap(),
        ],
    );
    env.operator.restart().await.unwrap();
    env.wait_for_reconciles(3).await;
    assert_eq!((env.list_rollout_requests().len(), &update["attempts"]), (3, &json!(3)));
    assert!(env.list_rollout_requests().iter().all(|request| request["force"].is_null()));

    env.patch(POOL, "web", json!({"metadata": {"annotations": {"ekspool.dev/retry": "1"}}})).await;
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(5)).await;
}

#[tokio::test]
async fn reverting_after_a_failed_rollout_needs_no_rollout() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    env.wait_until_up_to_date("web").await;

    // The failed update left the node group at version 2, so reverting needs no rollout.
    env.inject_fault("UpdateNodegroupVersion", "NodeCreationFailure", 3);
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 3)).await;
    env.wait_until_stalled("web", "UpdateFailed").await;
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(3)).await;
}

/// UV-14: a failed update can leave some nodes replaced, while the node group reports its old settings.
#[tokio::test]
async fn nodes_from_an_abandoned_rollout_are_reported_until_terminated() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--retry-backoff=1h"])).await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 3)).await;
    let original_ids = env.wait_until_up_to_date("web").await["spec"]["providerIDList"].to_string();
    env.inject_fault("UpdateNodegroupVersion", "PodEvictionFailure", 1);
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 4)).await;
    env.wait_for_up_to_date_reason("web", "RetryBackoff").await;
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 3)).await;
    let message = env.wait_for_condition_reason("web", "UpToDate", "MixedNodes").await;
    assert_eq!(env.wait_for_condition_reason("web", "Warning", "MixedNodes").await, message);
    let output = env.run_cli(&["status", "web", "--watch", "--timeout", "90s"], "").await.assert_exit_code(2);
    assert_contains_all(&output.stdout, &["Degraded:MixedNodes"]);

    let instances = env.get_auto_scaling_group("web")["Instances"].take();
    let mut ids = instances.as_array().unwrap().iter().map(|instance| instance["InstanceId"].as_str().unwrap());
    let replaced_id = ids.find(|id| !original_ids.contains(id)).unwrap();
    assert_contains_all(&message, &[&format!("1 node ({replaced_id})"), "template version 4", "rollout restart web"]);
    let request = json!({"InstanceId": replaced_id, "ShouldDecrementDesiredCapacity": false});
    env.call_aws_out_of_band("autoscaling", "TerminateInstanceInAutoScalingGroup", request);
    env.wait_until_pool_matches("web", "no warning", |pool| get_condition(pool, "Warning").is_null()).await;
    env.patch_pool_spec("web", json!({"labels": {"a": "b"}})).await;
    assert_eq!(env.wait_until_up_to_date("web").await["status"]["update"]["reverted"], true);
    env.assert_invariants(ExpectedRollouts(1)).await;
}

#[tokio::test]
async fn concurrent_rollouts_are_limited_per_cluster() {
    let mut env = TestEnvironment::start_with(
        EnvironmentOptions::from_operator_args(&["--max-rolls-per-cluster=2"]).with_slow_rollouts(),
    )
    .await;
    let names = ["a", "b", "c", "d"];
    for name in names {
        env.create_standalone_pool(name, build_byo_template_spec(DEMO_TEMPLATE, 1)).await;
    }
    for name in names {
        env.wait_until_up_to_date(name).await;
    }
    futures::future::join_all(names.map(|name| env.patch_pool_spec(name, build_byo_template_spec(DEMO_TEMPLATE, 2))))
        .await;
    wait_until_equal("two started rollouts", true, async || env.list_rollout_requests().len() >= 2).await;
    env.operator.kill();
    env.operator.restart().await.unwrap();
    wait_until_equal("the rollout count", 4, async || {
        assert!(names.iter().filter(|name| env.get_nodegroup(name)["status"] == "UPDATING").count() <= 2);
        env.list_rollout_requests().len()
    })
    .await;
    for name in names {
        env.wait_until_up_to_date(name).await;
    }
    env.assert_invariants(ExpectedRollouts(4)).await;
}

#[tokio::test]
async fn failing_template_version_is_tried_by_only_one_following_pool() {
    let env = TestEnvironment::start().await;
    let template = env.create_byo_template("shared", &[json!({"InstanceType": "m5.large"})]);
    let names = ["a", "b", "c"];
    for name in names {
        env.create_standalone_pool(name, json!({"awsLaunchTemplate": {"id": template, "follow": "Latest"}})).await;
    }
    for name in names {
        env.wait_until_up_to_date(name).await;
    }
    env.inject_fault("UpdateNodegroupVersion", "NodeCreationFailure", 3);
    env.create_template_version(&template, json!({"InstanceType": "m5.xlarge"}));
    wait_until_equal(
        "the Stalled reasons",
        ["UpdateFailed", "VersionFailedElsewhere", "VersionFailedElsewhere"].map(String::from).to_vec(),
        async || {
            let pools = env.list(POOL).await;
            let mut reasons: Vec<_> = pools
                .iter()
                .map(|pool| get_condition(pool, "Stalled")["reason"].as_str().unwrap_or_default().to_owned())
                .collect();
            reasons.sort();
            reasons
        },
    )
    .await;
    let rollout_requests = env.list_rollout_requests();
    assert!(rollout_requests.iter().all(|request| request["nodegroupName"] == rollout_requests[0]["nodegroupName"]));

    env.create_template_version(&template, json!({"InstanceType": "m5.2xlarge"}));
    for name in names {
        env.wait_until_up_to_date_with(name, |status| status["launchTemplateVersion"] == "3").await;
    }
    env.assert_invariants(ExpectedRollouts(6)).await;
}
