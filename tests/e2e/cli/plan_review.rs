//! What a reviewer needs from `ekspool plan`: deletions, policies, warnings, and only the failures of this change.

use super::{
    apply_manifests, build_standalone_pool,
    plan::{build_machine_pool, run_plan},
    to_yaml_stream,
};
use crate::{
    byo::build_byo_template_spec,
    environment::{ExpectedRollouts, POOL, TestEnvironment, assert_contains_all, merge_json},
};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::{Value, json};

const PRUNE_FLAGS: [&str; 3] = ["--prune", "-l", "team=web"];

fn add_team_label(object: Value) -> Value {
    merge_json(object, json!({"metadata": {"labels": {"team": "web"}}}))
}

fn build_team_pool(name: &str, spec: Value) -> Value {
    add_team_label(build_standalone_pool(name, spec))
}

/// Returns each entry as `name action`.
fn list_actions(plans: &Value) -> Vec<String> {
    let get_text = |plan: &Value, key: &str| plan[key].as_str().unwrap().to_owned();
    plans.as_array().unwrap().iter().map(|plan| [get_text(plan, "name"), get_text(plan, "action")].join(" ")).collect()
}

#[tokio::test]
async fn prune_plans_the_deletions_that_kubectl_makes() {
    let env = TestEnvironment::start().await;
    let kept = [build_team_pool("kept", json!({}))];
    let protected = build_team_pool("protected", json!({"deletionProtection": true}));
    let owned = POOL.build_object("owned", json!({"spec": {"eksNodegroupName": "owned"}}));
    let machine_pool = add_team_label(build_machine_pool("owned", 2, json!({"dataSecretName": ""})));
    let removed = [
        build_team_pool("deleted", json!({})),
        build_team_pool("retained", json!({"deletionPolicy": "Retain"})),
        build_standalone_pool("unselected", json!({})),
    ];
    let all_objects = [&kept[..], &removed, &[protected.clone(), owned, machine_pool.clone()]].concat();
    apply_manifests(&env, &to_yaml_stream(&all_objects)).await;
    env.create(POOL, "created", build_team_pool("created", json!({}))).await;
    for name in ["kept", "deleted", "retained", "unselected", "protected", "owned", "created"] {
        env.wait_until_up_to_date(name).await;
    }

    run_plan(&env, &kept, &[]).await.assert_exit_code(0);
    let plans = run_plan(&env, &kept, &[&PRUNE_FLAGS[..], &["-o", "json"]].concat()).await.assert_exit_code(1);
    let expected = ["kept none", "deleted delete", "owned delete", "protected refused", "retained release"];
    assert_eq!(list_actions(&plans.parse_json()), expected);
    let text = run_plan(&env, &kept, &["--prune", "--all"]).await.assert_exit_code(1).stdout;
    let expected = [
        "/unselected: delete 2 nodes",
        "MachinePool owned is not in the manifests",
        "nodegroup: demo/deleted -> (none)",
        "stays in EKS, because spec.deletionPolicy is Retain",
        "DeletionProtected",
        "3 to delete (6 nodes), 1 to release",
    ];
    assert_contains_all(&text, &expected);

    let remaining = [kept[0].clone(), protected, machine_pool];
    let renamed = build_team_pool("renamed", json!({"eksNodegroupName": "deleted", "adopt": true}));
    let text = run_plan(&env, &[&remaining[..], &[renamed]].concat(), &PRUNE_FLAGS).await.assert_exit_code(2).stdout;
    assert_contains_all(
        &text,
        &["adopts the existing node group deleted", "/renamed is waiting to adopt it", "3 pools: no change"],
    );
    for (flags, expected_error) in [
        (&["--prune"][..], "--selector"),
        (&["--prune", "-l", "team in (web"], "team in (web"),
        (&["--prune", "-l", "team=db"], "no object in the manifests matches --selector team=db"),
    ] {
        assert_contains_all(&run_plan(&env, &kept, flags).await.assert_exit_code(1).stderr, &[expected_error]);
    }

    let allowlist = format!("--prune-allowlist={}/{}/{}", POOL.group, POOL.version, POOL.name);
    let args = [&["apply", "-f", "-", "--dry-run=server", &allowlist], &PRUNE_FLAGS[..]].concat();
    let kubectl_args = [&["--namespace", &env.namespace], &args[..]].concat();
    let applied = env.control_plane.run_kubectl(&kubectl_args, &to_yaml_stream(&remaining)).await.unwrap();
    let applied = applied.into_stdout().unwrap();
    let pruned: Vec<_> =
        applied.lines().filter_map(|line| Some(line.split_once('/')?.1.split_once(" pruned")?.0)).collect();
    assert_eq!(pruned, ["deleted", "retained"], "{applied}");
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn plan_shows_settings_policies_and_disruptions() {
    let env = TestEnvironment::start().await;
    let hook = json!({"name": "drain", "lifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"});
    let settings = json!({"additionalTags": {"team": "web"}, "lifecycleHooks": [hook], "deletionPolicy": "Retain"});
    let base = merge_json(build_byo_template_spec(DEMO_TEMPLATE, 3), settings);
    let build_web = |spec| [build_standalone_pool("web", merge_json(base.clone(), spec))];
    let expected = [
        "launchTemplate.version: 3",
        "role: eks-nodegroup.cluster-api-provider-aws.sigs.k8s.io",
        r#"tags: {"team":"web"}"#,
        "lifecycleHooks[drain]",
        "desiredSize: 2",
        "spec.deletionPolicy: Retain",
    ];
    assert_contains_all(&run_plan(&env, &build_web(json!({})), &[]).await.assert_exit_code(2).stdout, &expected);
    apply_manifests(&env, &to_yaml_stream(&build_web(json!({})))).await;
    env.wait_until_up_to_date("web").await;

    let policies = build_web(json!({"deletionPolicy": null, "deletionProtection": true, "rollout": {"force": true}}));
    let expected = [
        "/web: update in place",
        "spec.deletionPolicy: Retain -> Delete (policy)",
        "spec.deletionProtection: false -> true (policy)",
        "spec.rollout.force: false -> true (policy)",
    ];
    assert_contains_all(&run_plan(&env, &policies, &[]).await.assert_exit_code(2).stdout, &expected);

    let taints = json!([{"key": "a", "effect": "NoExecute"}, {"key": "b", "effect": "NoSchedule"}]);
    let disruptive = build_web(json!({"scaling": {"desiredSize": 1}, "taints": taints}));
    let expected = [
        "/web`: update in place\n\n```text\n",
        "warning: ScalesDown: scaling from 2 to 1 terminates 1 node,",
        "warning: EvictsPods: the pods on 2 nodes that do not tolerate a=:NoExecute are deleted",
    ];
    assert_contains_all(&run_plan(&env, &disruptive, &["-o", "markdown"]).await.assert_exit_code(2).stdout, &expected);
    let harmless = build_web(json!({"scaling": {"desiredSize": 3}, "taints": [taints[1]]}));
    assert!(!run_plan(&env, &harmless, &[]).await.assert_exit_code(2).stdout.contains("warning"));
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn partial_plan_shows_template_differences() {
    let env = TestEnvironment::start().await;
    let versions = [json!({}), json!({"Placement": {"Tenancy": "dedicated"}})];
    let versions = versions.map(|data| merge_json(json!({"InstanceType": "t3.large"}), data));
    let template_id = env.create_byo_template("mine", &versions);
    env.create_standalone_pool("byo", build_byo_template_spec(&template_id, 1)).await;
    let template = json!({"instanceType": "t3.large", "ami": {"id": env.get_al2023_image_id()}});
    let build_managed_spec = |edit| json!({"awsLaunchTemplate": merge_json(template.clone(), edit)});
    env.apply_secret("data", &env.build_node_config()).await;
    env.create_standalone_pool("managed", build_managed_spec(json!({"userData": {"secretRef": {"name": "data"}}})))
        .await;
    env.wait_until_up_to_date("byo").await;
    env.wait_until_up_to_date("managed").await;

    let upgraded = merge_json(build_byo_template_spec(&template_id, 2), json!({"version": "1.35"}));
    let waiting =
        build_managed_spec(json!({"instanceType": "m6i.large", "userData": {"secretRef": {"name": "absent"}}}));
    let pools = [
        build_standalone_pool("byo", upgraded),
        build_standalone_pool("managed", waiting.clone()),
        build_standalone_pool("new", waiting),
    ];
    let expected = [
        "/byo: replace 2 nodes (partial)",
        "launchTemplate.version: 1 -> 2",
        r#"launchTemplate.Placement: (none) -> {"Tenancy":"dedicated"}"#,
        "version: 1.34 -> 1.35",
        "/managed: replace 2 nodes (partial)",
        "spec.awsLaunchTemplate.instanceType: t3.large -> m6i.large",
        "/new: create (partial)",
        "spec.awsLaunchTemplate.instanceType: m6i.large",
        "this plan is partial",
        "3 with a partial plan.",
    ];
    assert_contains_all(&run_plan(&env, &pools, &[]).await.assert_exit_code(2).stdout, &expected);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn stalled_pool_fails_only_a_plan_whose_edit_it_blocks() {
    let env = TestEnvironment::start().await;
    let build_stalled = |version, spec| {
        build_standalone_pool("stalled", merge_json(build_byo_template_spec(DEMO_TEMPLATE, version), spec))
    };
    apply_manifests(&env, &to_yaml_stream(&[build_stalled(3, json!({}))])).await;
    env.wait_until_up_to_date("stalled").await;
    run_plan(&env, &[build_stalled(9, json!({}))], &[]).await.assert_exit_code(1);
    apply_manifests(&env, &to_yaml_stream(&[build_stalled(9, json!({}))])).await;
    env.wait_until_stalled("stalled", "TemplateNotFound").await;

    let with_new_pool = [build_stalled(9, json!({})), build_standalone_pool("new", json!({}))];
    let text = run_plan(&env, &with_new_pool, &[]).await.assert_exit_code(2).stdout;
    assert_contains_all(&text, &["/stalled: no change (already stalled)", "TemplateNotFound", "1 already stalled."]);
    for (pool, exit_code) in [
        (build_stalled(9, json!({})), 0),
        (build_stalled(9, json!({"scaling": {"desiredSize": 3}})), 2),
        (build_stalled(4, json!({})), 2),
        (build_stalled(8, json!({})), 1),
        (build_stalled(9, json!({"version": "1.35"})), 1),
        (build_stalled(9, json!({"diskSze": 1})), 1),
    ] {
        run_plan(&env, &[pool], &[]).await.assert_exit_code(exit_code);
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}
