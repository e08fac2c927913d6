//! The read-only IAM policy, Role and ClusterRole that ship for `ekspool plan`.

use super::{apply_manifests, build_standalone_pool, plan::build_machine_pool, to_yaml_stream};
use crate::{
    byo::build_byo_template_spec,
    environment::{
        EKS_CONFIG, ExpectedRollouts, POOL, SECRET, TestEnvironment, assert_contains_all,
        cli::{USER_ACCESS_KEY, run_command},
        merge_json, wait_until_equal,
    },
    iam_policy::list_actions,
};
use sandbox::{aws::DEMO_TEMPLATE, get_repository_root, load_shipped_policy};
use serde_json::{Value, json};
use std::{collections::BTreeSet, fs};

fn list_plan_policy_actions() -> BTreeSet<String> {
    list_actions(&serde_json::from_str(include_str!("../../../config/iam/plan-policy.json")).unwrap())
}

/// `plan` runs the operator's planner, so it can make any read that the operator makes.
#[test]
fn plan_policy_has_exactly_the_reads_of_the_operator_and_the_cli() {
    let mut expected = list_actions(&load_shipped_policy());
    expected.retain(|action| [":Describe", ":Get", ":List"].iter().any(|verb| action.contains(verb)));
    expected.insert("eks:ListClusters".into());
    assert_eq!(list_plan_policy_actions(), expected);
}

/// One pool of each launch template mode, and their parents. `revision` 1 edits each of them.
fn build_manifests(env: &TestEnvironment, revision: i64) -> Vec<Value> {
    let template = json!({"instanceType": "t3.large", "ami": {"eksLookupType": "AmazonLinux2023"}});
    let file = json!({"path": "/etc/token", "contentFrom": {"secret": {"name": "token", "key": "value"}}});
    let labels = json!({"revision": revision.to_string()});
    let user_data = json!({"userData": {"secretRef": {"name": "data"}}, "ami": {"id": env.get_al2023_image_id()}});
    vec![
        POOL.build_object("owned", json!({"spec": {"eksNodegroupName": "owned", "awsLaunchTemplate": template}})),
        build_machine_pool("owned", 2, json!({"configRef": EKS_CONFIG.build_reference("owned")})),
        EKS_CONFIG.build_object("owned", json!({"spec": {"nodeType": "al2023", "files": [file]}})),
        SECRET.build_object("token", json!({"stringData": {"value": revision.to_string()}})),
        SECRET.build_object("data", json!({"stringData": {"value": env.build_node_config()}})),
        build_standalone_pool("byo", build_byo_template_spec(DEMO_TEMPLATE, 3 + revision)),
        build_standalone_pool("managed", json!({"awsLaunchTemplate": user_data, "labels": labels})),
        build_standalone_pool(&format!("plain-{revision}"), json!({})),
    ]
}

#[tokio::test]
async fn shipped_permissions_give_the_same_plan_as_an_administrator() {
    let env = TestEnvironment::start().await;
    apply_manifests(&env, &to_yaml_stream(&build_manifests(&env, 0))).await;
    for name in ["owned", "byo", "managed", "plain-0"] {
        env.wait_until_up_to_date(name).await;
    }
    let mut kubeconfig: Value =
        serde_yaml::from_slice(&fs::read(env.control_plane.admin_kubeconfig()).unwrap()).unwrap();
    let user = &mut kubeconfig["users"][0]["user"];
    *user = merge_json(user.take(), json!({"as": "ci", "as-groups": ["ekspool-plan"]}));
    let restricted_kubeconfig = tempfile::NamedTempFile::new().unwrap();
    fs::write(&restricted_kubeconfig, kubeconfig.to_string()).unwrap();
    let run_restricted = async |args: &[&str], stdin: &str| {
        run_command(env.build_cli_command(args).env("KUBECONFIG", restricted_kubeconfig.path()), stdin).await
    };

    let (args, manifests) =
        (["plan", "-f", "-", "--prune", "--all", "-o", "markdown"], to_yaml_stream(&build_manifests(&env, 1)));
    let expected = env.run_cli(&args, &manifests).await.assert_exit_code(2).stdout;
    assert_contains_all(&expected, &["1 to create, 1 to update in place, 2 to roll out (4 nodes), 1 to delete"]);
    assert_contains_all(&run_restricted(&args, &manifests).await.assert_exit_code(1).stderr, &["forbidden"]);
    for file in ["role.yaml", "cluster-role.yaml"] {
        let path = get_repository_root().join("config/plan").join(file);
        let kubectl_args = ["apply", "--namespace", &env.namespace, "-f", path.to_str().unwrap()];
        env.control_plane.run_kubectl(&kubectl_args, "").await.unwrap().into_stdout().unwrap();
        // The API server's authorizer learns of a binding asynchronously.
        wait_until_equal("the plan", expected.clone(), async || run_restricted(&args, &manifests).await.stdout).await;
        for status_args in [&["status", "--watch", "--timeout", "90s"][..], &["status", "owned"]] {
            assert_eq!(run_restricted(status_args, "").await.assert_exit_code(0).stderr, "");
        }
    }
    run_restricted(&["status", "--retained"], "").await.assert_exit_code(0);
    assert_contains_all(&run_restricted(&["retry", "byo"], "").await.assert_exit_code(1).stderr, &["forbidden"]);

    let user_calls = env.aws.list_calls().into_iter().filter(|call| call.access_key == USER_ACCESS_KEY);
    let called_actions: BTreeSet<_> = user_calls.map(|call| format!("{}:{}", call.service, call.action)).collect();
    assert!(called_actions.len() > 8 && called_actions.is_subset(&list_plan_policy_actions()), "{called_actions:?}");
    env.assert_invariants(ExpectedRollouts(0)).await;
}
