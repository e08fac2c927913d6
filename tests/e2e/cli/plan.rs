use super::{apply_manifests, build_standalone_pool, run_offline, to_yaml_stream};
use crate::{
    byo::build_byo_template_spec,
    environment::{
        CLUSTER, ControlPlaneMode, EKS_CONFIG, EnvironmentOptions, ExpectedRollouts, MACHINE_POOL, POOL, SECRET,
        TestEnvironment, assert_contains_all, build_machine_template_patch,
        cli::{CommandOutput, USER_ACCESS_KEY, run_command},
        merge_json,
    },
};
use base64::{Engine, prelude::BASE64_STANDARD};
use sandbox::aws::{ACCOUNT, DEMO_TEMPLATE, NODE_ROLE};
use serde_json::{Value, json};

pub(super) async fn run_plan(env: &TestEnvironment, objects: &[Value], flags: &[&str]) -> CommandOutput {
    let output = env.run_cli(&[&["plan", "-f", "-"], flags].concat(), &to_yaml_stream(objects)).await;
    assert!(env.list_mutations().iter().all(|call| call.access_key != USER_ACCESS_KEY));
    output
}

pub(super) fn build_machine_pool(name: &str, replicas: i32, bootstrap: Value) -> Value {
    let reference = POOL.build_reference(name);
    let machine = json!({"clusterName": "demo", "bootstrap": bootstrap, "infrastructureRef": reference});
    MACHINE_POOL.build_object(
        name,
        json!({"spec": {"clusterName": "demo", "replicas": replicas, "template": {"spec": machine}}}),
    )
}

fn build_web_pool(spec: Value) -> [Value; 1] {
    [build_standalone_pool("web", merge_json(build_byo_template_spec(DEMO_TEMPLATE, 3), spec))]
}

/// Starts an environment in which pool `web` is up to date and has one node label.
async fn start_with_web_pool() -> TestEnvironment {
    let env = TestEnvironment::start().await;
    apply_manifests(&env, &to_yaml_stream(&build_web_pool(json!({"labels": {"tier": "web"}})))).await;
    env.wait_until_up_to_date("web").await;
    env
}

#[tokio::test]
async fn plan_reports_creation_and_then_no_change() {
    let env = TestEnvironment::start().await;
    let labelled = build_web_pool(json!({"labels": {"tier": "web"}}));
    let output = run_plan(&env, &labelled, &[]).await.assert_exit_code(2);
    assert_contains_all(&output.stdout, &["/web: create 2 nodes", "nodegroup: demo/web", "t3.large", "1 to create"]);
    assert!(env.list(POOL).await.is_empty() && !output.stdout.contains('\x1b'));

    apply_manifests(&env, &to_yaml_stream(&labelled)).await;
    env.wait_until_up_to_date("web").await;
    assert_contains_all(&run_plan(&env, &labelled, &[]).await.assert_exit_code(0).stdout, &["/web: no change"]);
    let export = env.run_kubectl(&["get", "awsmmp", "-o", "yaml"], "").await.stdout;
    env.run_cli(&["plan", "-f", "-"], &export).await.assert_exit_code(0);
    run_offline(&["validate", "-f", "-"], &export).await.assert_exit_code(0);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn plan_reports_in_place_updates_and_node_replacement() {
    let env = start_with_web_pool().await;
    let output = run_plan(&env, &build_web_pool(json!({})), &[]).await.assert_exit_code(2);
    assert_contains_all(&output.stdout, &["/web: update in place", "labels[tier]: web -> (none)"]);
    let output =
        run_plan(&env, &build_web_pool(build_byo_template_spec(DEMO_TEMPLATE, 4)), &[]).await.assert_exit_code(2);
    let differences = ["launchTemplate.version: 3 -> 4", "instanceType: t3.large -> m6i.xlarge", "(none) (in place)"];
    assert_contains_all(&output.stdout, &[&["/web: replace 2 nodes"], &differences[..]].concat());
    let entry = &run_plan(&env, &build_web_pool(build_byo_template_spec(DEMO_TEMPLATE, 4)), &["-o", "json"])
        .await
        .parse_json()[0];
    assert_eq!(
        (&entry["namespace"], &entry["action"], &entry["nodes"]),
        (&json!(env.namespace), &json!("replace"), &json!(2))
    );
    assert_eq!(
        entry["changes"][0],
        json!({"field": "launchTemplate.version", "from": 3, "to": 4, "replacesNodes": true})
    );

    let scaled_up =
        build_web_pool(merge_json(build_byo_template_spec(DEMO_TEMPLATE, 4), json!({"scaling": {"desiredSize": 4}})));
    assert_contains_all(&run_plan(&env, &scaled_up, &[]).await.assert_exit_code(2).stdout, &["/web: replace 4 nodes"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn plan_reports_rejected_and_blocked_changes() {
    let env = start_with_web_pool().await;
    for (spec, cause) in [
        (build_byo_template_spec(DEMO_TEMPLATE, 9), "TemplateNotFound"),
        (json!({"capacityType": "spot"}), "spec.capacityType: EKS cannot change it"),
        (json!({"version": 1.34}), "quote it"),
    ] {
        assert_contains_all(
            &run_plan(&env, &build_web_pool(spec), &[]).await.assert_exit_code(1).stdout,
            &["/web: rejected", cause],
        );
    }
    let output = run_plan(&env, &build_web_pool(json!({"version": "1.35"})), &[]).await.assert_exit_code(2);
    assert_contains_all(&output.stdout, &["replace 2 nodes", "version: 1.34 -> 1.35", "upgrade the control plane"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn edits_have_the_planned_effect() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 3)).await;
    env.wait_until_up_to_date("web").await;
    for spec in [
        json!({"rollout": {"force": true}}),
        json!({"additionalTags": {"a": "b"}}),
        build_byo_template_spec(DEMO_TEMPLATE, 4),
    ] {
        env.patch_pool_spec("web", spec).await;
        env.wait_until_up_to_date("web").await;
    }
    env.try_patch_pool_spec("web", json!({"diskSize": 30})).await.unwrap_err();
    env.patch_pool_spec("web", build_byo_template_spec(DEMO_TEMPLATE, 9)).await;
    env.wait_until_stalled("web", "TemplateNotFound").await;
    env.assert_invariants(ExpectedRollouts(1)).await;
}

#[tokio::test]
async fn kubectl_apply_overrides_defaults_and_clears_fields_with_null() {
    let env = TestEnvironment::start().await;
    let build_manifest = |spec: &str| {
        let header =
            format!("apiVersion: {}/{}\nkind: {}\nmetadata: {{name: web}}", POOL.group, POOL.version, POOL.name);
        format!("{header}\nspec:\n  eksClusterName: demo\n  eksNodegroupName: web\n  {spec}\n")
    };
    apply_manifests(&env, &build_manifest("")).await;
    env.wait_until_up_to_date("web").await;
    apply_manifests(&env, &build_manifest("updateConfig: {maxUnavailablePercentage: 25}")).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.get_nodegroup("web")["updateConfig"]["maxUnavailablePercentage"], 25);

    for labels in [Value::Null, json!("b")] {
        env.patch_pool_spec("web", json!({"labels": {"a": "b"}})).await;
        env.wait_until_up_to_date("web").await;
        apply_manifests(&env, &build_manifest("labels:")).await;
        env.wait_until_up_to_date("web").await;
        assert_eq!(env.get_nodegroup("web")["labels"]["a"], labels);
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn user_data_is_printed_only_on_request() {
    let env = TestEnvironment::start().await;
    let build_template_data = |text: &str| {
        let mime = format!(
            "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/x-shellscript\n\n#!/bin/sh\necho {text}\n--b--\n"
        );
        json!({"UserData": BASE64_STANDARD.encode(mime)})
    };
    let template = env.create_byo_template("mine", &[build_template_data("hunter1"), build_template_data("hunter2")]);
    env.create_standalone_pool("web", build_byo_template_spec(&template, 1)).await;
    env.wait_until_up_to_date("web").await;
    let edited = [build_standalone_pool("web", build_byo_template_spec(&template, 2))];
    let (text, data) =
        (run_plan(&env, &edited, &[]).await.stdout, run_plan(&env, &edited, &["-o", "yaml"]).await.stdout);
    assert_contains_all(&text, &["launchTemplate.userData: changed"]);
    assert!(!text.contains("hunter") && !data.contains("hunter") && data.contains("action: replace"));
    assert_contains_all(
        &run_plan(&env, &edited, &["--show-user-data"]).await.stdout,
        &["-echo hunter1", "+echo hunter2"],
    );
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn parent_objects_in_the_input_affect_the_plan() {
    let env = TestEnvironment::start().await;
    let template = json!({"instanceType": "t3.large", "ami": {"id": env.get_al2023_image_id()}});
    let pool = POOL.build_object("web", json!({"spec": {"eksNodegroupName": "web", "awsLaunchTemplate": template}}));
    let build_owner =
        |replicas| build_machine_pool("web", replicas, json!({"configRef": EKS_CONFIG.build_reference("web")}));
    let file = json!({"path": "/etc/token", "contentFrom": {"secret": {"name": "token", "key": "value"}}});
    let build_config = |command| {
        EKS_CONFIG.build_object(
            "web",
            json!({"spec": {"nodeType": "al2023", "preBootstrapCommands": [command], "files": [file]}}),
        )
    };
    let build_secret = |value| SECRET.build_object("token", json!({"stringData": {"value": value}}));
    let objects = [pool, build_owner(3), build_config("true"), build_secret("one")];
    assert_contains_all(&run_plan(&env, &objects, &[]).await.assert_exit_code(2).stdout, &["/web: create 3 nodes"]);
    apply_manifests(&env, &to_yaml_stream(&objects)).await;
    env.create_standalone_pool("other", json!({})).await;
    env.wait_until_up_to_date("web").await;
    env.wait_until_up_to_date("other").await;

    run_plan(&env, &objects, &[]).await.assert_exit_code(0);
    assert_contains_all(
        &run_plan(&env, &[build_owner(4)], &[]).await.assert_exit_code(2).stdout,
        &["update in place", "desiredSize: 3 -> 4"],
    );
    let autoscaled = json!({"metadata": {"annotations": {"cluster.x-k8s.io/replicas-managed-by": "autoscaler"}}});
    let output = run_plan(&env, &[merge_json(build_owner(3), autoscaled)], &[]).await.assert_exit_code(2);
    assert_contains_all(&output.stdout, &["sizeControl: MachinePool -> Autoscaler (policy)"]);
    for edit in [build_config("false"), build_secret("two")] {
        let output = run_plan(&env, &[edit], &[]).await.assert_exit_code(2);
        assert_contains_all(&output.stdout, &["/web: replace 3 nodes", "userData: changed"]);
        assert!(!output.stdout.contains("/other"));
    }
    for (mistyped, expected_message) in [
        (merge_json(build_owner(3), json!({"spec": {"replicas": "3"}})), "spec.replicas: must be a 32-bit integer"),
        (merge_json(build_owner(3), build_machine_template_patch(json!({"version": 1.34}))), "quote it"),
        (SECRET.build_object("token", json!({"stringData": {"value": 424242}})), "stringData[value]: must be a string"),
    ] {
        let output = run_plan(&env, &[mistyped], &[]).await.assert_exit_code(1);
        assert!(
            output.stderr.contains(expected_message) && !output.stderr.contains("424242") && output.stdout.is_empty(),
            "{output:?}"
        );
    }
    let paused = merge_json(env.get(CLUSTER, "demo").await, json!({"spec": {"paused": true}}));
    assert_contains_all(
        &run_plan(&env, &[paused, build_secret("two")], &[]).await.assert_exit_code(2).stdout,
        &["replace 3 nodes", "Paused"],
    );
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn wrong_or_invalid_credentials_fail_the_plan() {
    let env = TestEnvironment::start().await;
    let web = [build_standalone_pool("web", json!({}))];
    apply_manifests(&env, &to_yaml_stream(&web)).await;
    env.wait_until_up_to_date("web").await;

    env.aws.add_access_key(USER_ACCESS_KEY, "210987654321");
    assert_contains_all(
        &run_plan(&env, &web, &[]).await.assert_exit_code(1).stdout,
        &["BindingMismatch", "210987654321"],
    );
    run_plan(&env, &web, &["--role-arn", &format!("arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}")])
        .await
        .assert_exit_code(0);
    env.aws.revoke_access_key(USER_ACCESS_KEY);
    let output = run_plan(&env, &web, &[]).await.assert_exit_code(1);
    assert_contains_all(&output.stderr, &["cannot plan", "sts:GetCallerIdentity"]);
    assert_eq!(output.stdout, "");
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn plan_uses_the_named_aws_profile() {
    let env = TestEnvironment::start().await;
    let web = [build_standalone_pool("web", json!({}))];
    apply_manifests(&env, &to_yaml_stream(&web)).await;
    env.wait_until_up_to_date("web").await;
    // The plan can only succeed with the keys of the profile.
    env.aws.revoke_access_key(USER_ACCESS_KEY);
    let profiles = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&profiles, "[profile ops]\naws_access_key_id = AKIAOPS\naws_secret_access_key = sandbox\n").unwrap();
    for (profile, exit_code) in [("ops", 0), ("missing", 1)] {
        let mut command = env.build_cli_command(&["plan", "-f", "-", "--profile", profile]);
        let output = run_command(command.env("AWS_CONFIG_FILE", profiles.path()), to_yaml_stream(&web))
            .await
            .assert_exit_code(exit_code);
        assert_eq!(output.stderr.contains(profile), exit_code == 1, "{}", output.stderr);
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn duplicate_objects_and_namespace_conflicts_are_rejected() {
    let env = TestEnvironment::start().await;
    let web = [build_standalone_pool("web", json!({}))];
    assert_contains_all(
        &run_plan(&env, &[web[0].clone(), web[0].clone()], &[]).await.assert_exit_code(1).stderr,
        &["is already defined at"],
    );
    let other_namespace = merge_json(web[0].clone(), json!({"metadata": {"namespace": "other"}}));
    assert_contains_all(
        &run_plan(&env, &[other_namespace], &[]).await.assert_exit_code(1).stderr,
        &["but --namespace is"],
    );
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn many_pools_share_aws_reads_and_a_name_conflict_is_rejected() {
    let env = TestEnvironment::start().await;
    let mut pools: Vec<_> = (0..30)
        .map(|index| build_standalone_pool(&format!("web-{index}"), build_byo_template_spec(DEMO_TEMPLATE, 3)))
        .collect();
    pools.push(build_standalone_pool("web-x", json!({"eksNodegroupName": "web-0"})));
    let output = run_plan(&env, &pools, &[]).await.assert_exit_code(1);
    assert_contains_all(&output.stdout, &["/web-x: rejected", "also creates node group web-0", "30 to create"]);
    let other_actions: Vec<_> = env
        .aws
        .list_calls()
        .into_iter()
        .map(|call| call.action)
        .filter(|action| action != "DescribeNodegroup")
        .collect();
    assert!(other_actions.len() < 15, "{other_actions:?}");
}

#[tokio::test]
async fn unclaimed_pool_is_reported_as_managed_by_capa() {
    let env = TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    let objects =
        [POOL.build_object("web", json!({"spec": {}})), build_machine_pool("web", 2, json!({"dataSecretName": ""}))];
    assert_contains_all(&run_plan(&env, &objects, &[]).await.assert_exit_code(0).stdout, &["CAPA manages this pool"]);
    assert_contains_all(
        &run_plan(&env, &objects, &["--claim", "all"]).await.assert_exit_code(2).stdout,
        &["create 2 nodes"],
    );
}
