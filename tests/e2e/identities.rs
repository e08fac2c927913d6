//! The AWS credentials that a pool uses, and the isolation between namespaces.

use crate::environment::{
    CONTROL_PLANE, ControlPlaneMode, EnvironmentOptions, ExpectedRollouts, Kind, POOL, SECRET, TestEnvironment,
    assert_contains_all, build_machine_template_patch, merge_json,
};
use sandbox::{
    Crds,
    aws::{ACCOUNT, REGION},
};
use serde_json::{Value, json};

const OTHER_ACCOUNT: &str = "222233334444";

async fn apply_object(env: &TestEnvironment, object: Value) {
    env.control_plane.run_kubectl(&["apply", "-f", "-"], &object.to_string()).await.unwrap().into_stdout().unwrap();
}

/// Creates an identity and returns a reference to it. Identities are cluster-scoped, so the name is prefixed with the
/// namespace.
async fn create_identity(env: &TestEnvironment, kind: &'static str, name: &str, spec: Value) -> Value {
    let name = format!("{}-{name}", env.namespace);
    let spec = merge_json(json!({"allowedNamespaces": {"list": [env.namespace]}}), spec);
    apply_object(env, Kind { name: kind, ..POOL }.build_object(&name, json!({"spec": spec}))).await;
    json!({"kind": kind, "name": name})
}

async fn set_control_plane_identity(env: &TestEnvironment, reference: &Value) {
    env.patch(CONTROL_PLANE, "demo-control-plane", json!({"spec": {"identityRef": reference}})).await;
}

fn create_role(env: &TestEnvironment, account: &str, name: &str) -> String {
    let trust_policy =
        json!({"Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "*"}}]});
    let request = json!({"RoleName": name, "AssumeRolePolicyDocument": trust_policy.to_string()});
    env.aws.get_scope(account, REGION).call("iam", "CreateRole", request).unwrap()["Role"]["Arn"]
        .as_str()
        .unwrap()
        .to_owned()
}

/// Regression test for report R43.
#[tokio::test]
async fn chained_identities_reach_another_account_and_survive_key_rotation() {
    let env = TestEnvironment::start().await;
    let store_access_key = async |id: &str| {
        env.aws.add_access_key(id, "555566667777");
        let data = json!({"metadata": {"namespace": "capa-system"}, "stringData": {"AccessKeyID": id, "SecretAccessKey": "hunter2"}});
        apply_object(&env, SECRET.build_object(&env.namespace, data)).await;
    };
    store_access_key("AKIAFIRST").await;
    let source = create_identity(&env, "AWSClusterStaticIdentity", "keys", json!({"secretRef": env.namespace})).await;
    let policy = "arn:aws:iam::aws:policy/PowerUserAccess";
    let spec = json!({"roleARN": format!("arn:aws:iam::{OTHER_ACCOUNT}:role/pools"), "externalID": "x-1", "policyARNs": [policy], "sourceIdentityRef": source});
    set_control_plane_identity(&env, &create_identity(&env, "AWSClusterRoleIdentity", "role", spec).await).await;
    env.create_pool_with_machine_pool("remote", json!({}), json!({})).await;
    env.create_standalone_pool("local", json!({"eksNodegroupName": "remote"})).await;
    let message = env.wait_until_stalled("remote", "AccessDenied").await;
    assert!(message.starts_with("sts:AssumeRole") && !message.contains('{'), "{message}");
    create_role(&env, OTHER_ACCOUNT, "pools");
    for (name, account) in [("remote", OTHER_ACCOUNT), ("local", ACCOUNT)] {
        assert_contains_all(
            &env.wait_until_up_to_date(name).await["status"]["nodegroup"]["arn"].to_string(),
            &[account],
        );
    }
    let assume_request = env.list_successful_requests("AssumeRole").pop().unwrap();
    assert_eq!(
        (&assume_request["ExternalId"], &assume_request["PolicyArns"][0]["arn"]),
        (&json!("x-1"), &json!(policy))
    );

    store_access_key("AKIASECOND").await;
    env.aws.revoke_access_key("AKIAFIRST");
    env.patch_pool_spec("remote", json!({"labels": {"a": "b"}})).await;
    env.wait_until_up_to_date("remote").await;
    assert_eq!(env.aws.list_calls().iter().rfind(|call| call.action == "AssumeRole").unwrap().access_key, "AKIASECOND");

    // In another account the node group would appear to be missing, and would be created again.
    set_control_plane_identity(&env, &json!({"kind": "AWSClusterControllerIdentity", "name": "default"})).await;
    assert_contains_all(&env.wait_until_stalled("remote", "BindingMismatch").await, &[OTHER_ACCOUNT, ACCOUNT]);
    assert!(!env.collect_operator_output().await.contains("hunter2"));
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn namespace_role_and_rotated_credentials_file_work_without_a_restart() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let write_credentials = |id: &str| {
        std::fs::write(file.path(), format!("[default]\naws_access_key_id={id}\naws_secret_access_key=x\n")).unwrap()
    };
    write_credentials("AKIAOPERATORFIRST");
    let mut options = EnvironmentOptions::from_operator_args(&[&format!(
        "--standalone-namespace={{namespace}}=arn:aws:iam::{OTHER_ACCOUNT}:role/team"
    )]);
    let env_vars = [
        ("AWS_ACCESS_KEY_ID", ""),
        ("AWS_SECRET_ACCESS_KEY", ""),
        ("AWS_SHARED_CREDENTIALS_FILE", file.path().to_str().unwrap()),
    ];
    options.env_vars = env_vars.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec();
    let env = TestEnvironment::start_with(options).await;
    create_role(&env, OTHER_ACCOUNT, "team");
    env.create_standalone_pool("team", json!({})).await;
    assert_contains_all(
        &env.wait_until_up_to_date("team").await["status"]["nodegroup"]["arn"].to_string(),
        &[OTHER_ACCOUNT],
    );

    env.create_pool_with_machine_pool("web", json!({}), json!({})).await;
    env.wait_until_up_to_date("web").await;
    env.aws.revoke_access_key("AKIAOPERATORFIRST");
    env.wait_until_stalled("web", "AccessDenied").await;
    write_credentials("AKIAOPERATORSECOND");
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn namespace_cannot_use_the_identity_secret_nodegroup_or_template_of_another() {
    let mut env =
        TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::Private(Crds::Parents)))
            .await;
    env.apply_secret("data", &env.build_node_config()).await;
    env.create_pool_with_machine_pool("web", json!({"awsLaunchTemplate": {}}), json!({})).await;
    let original_pool = env.wait_until_up_to_date("web").await;
    let private = create_identity(
        &env,
        "AWSClusterRoleIdentity",
        "private",
        json!({"roleARN": create_role(&env, OTHER_ACCOUNT, "private")}),
    )
    .await;
    let open = json!({"allowedNamespaces": {"list": ["tenant"]}, "roleARN": create_role(&env, OTHER_ACCOUNT, "open"), "sourceIdentityRef": private});
    let chained_to_private = create_identity(&env, "AWSClusterRoleIdentity", "open", open).await;
    let actions_before = env.list_mutation_actions();

    env.control_plane
        .add_cluster("tenant", "demo", "demo", REGION, &env.aws.get_default_scope().get_network())
        .await
        .unwrap();
    let original_namespace = std::mem::replace(&mut env.namespace, "tenant".into());
    let pool = POOL
        .build_object("standalone", json!({"spec": TestEnvironment::build_standalone_spec("standalone", json!({}))}))
        .to_string();
    let plan_output = env.run_cli(&["plan", "-f", "-"], &pool).await.assert_exit_code(1).stdout;
    for output in [plan_output, env.run_kubectl(&["apply", "-f", "-"], &pool).await.stderr] {
        assert_contains_all(&output, &["--standalone-namespace tenant"]);
    }
    assert_contains_all(
        &env.wait_until_stalled("standalone", "IdentityRefused").await,
        &["--standalone-namespace tenant"],
    );
    env.create_pool_with_machine_pool("group", json!({"eksNodegroupName": "web", "adopt": true}), json!({})).await;
    env.wait_until_stalled("group", "NodegroupNotOwned").await;
    env.create_pool_with_machine_pool(
        "template",
        json!({"awsLaunchTemplate": {"name": "demo-control-plane-web"}}),
        json!({}),
    )
    .await;
    env.wait_until_stalled("template", "TemplateNotOwned").await;
    env.create_pool_with_machine_pool(
        "secret",
        json!({"awsLaunchTemplate": {}}),
        build_machine_template_patch(
            json!({"bootstrap": {"dataSecretName": format!("../../{original_namespace}/secrets/data")}}),
        ),
    )
    .await;
    env.wait_for_up_to_date_reason("secret", "WaitingForSecret").await;

    // The owner reference points to a MachinePool whose `infrastructureRef` names another pool.
    let reference = env.get(POOL, "group").await["metadata"]["ownerReferences"].clone();
    env.create(POOL, "unreferenced", json!({"metadata": {"ownerReferences": reference}, "spec": {}})).await;
    env.wait_for_up_to_date_reason("unreferenced", "WaitingForOwner").await;

    // Deleting a pool with a copy of the other namespace's binding must delete neither that node group nor its
    // template.
    let binding = original_pool["metadata"]["annotations"]["ekspool.dev/binding"]
        .as_str()
        .unwrap()
        .replace(&format!("{original_namespace}/web"), "tenant/forged");
    for origin in ["created", "takenOver", "adopted"] {
        let annotations = json!({"ekspool.dev/binding": binding.replace("\"created\"", &format!("{origin:?}"))});
        let metadata = json!({"annotations": annotations, "finalizers": original_pool["metadata"]["finalizers"]});
        env.create(
            POOL,
            "forged",
            json!({"metadata": metadata, "spec": {"eksNodegroupName": "web", "awsLaunchTemplate": {}}}),
        )
        .await;
        assert!(env.wait_until_pool_matches("forged", "a status", |_| true).await["status"]["nodegroup"].is_null());
        env.delete(POOL, "forged").await;
        env.wait_until_deleted(POOL, "forged").await;
    }
    for reference in [private, chained_to_private] {
        set_control_plane_identity(&env, &reference).await;
        assert_contains_all(
            &env.wait_until_stalled("group", "IdentityRefused").await,
            &["-private", "allowedNamespaces"],
        );
        let live_manifest = env.get(POOL, "group").await.to_string();
        assert_contains_all(
            &env.run_cli(&["plan", "-f", "-"], &live_manifest).await.assert_exit_code(0).stdout,
            &["already stalled", "allowedNamespaces"],
        );
    }
    assert_eq!((env.list_mutation_actions(), env.list_successful_requests("AssumeRole").len()), (actions_before, 0));
    env.namespace = original_namespace;
    env.assert_invariants(ExpectedRollouts(0)).await;
}
