use super::{apply_manifests, run_offline, to_yaml_stream};
use crate::environment::{
    ExpectedRollouts, POOL, TestEnvironment, assert_contains_all,
    cli::{USER_ACCESS_KEY, build_isolated_command, run_command},
};
use sandbox::aws::{ACCOUNT, DEMO_TEMPLATE, NODE_ROLE};
use serde_json::json;
use std::fs;

const NODEGROUPS: &str = include_str!("nodegroups.yaml");

async fn create_nodegroups(env: &TestEnvironment) {
    let mut python =
        build_isolated_command(std::env::var("SANDBOX_PYTHON").unwrap_or("python3".into()), &env.aws.endpoint());
    let subnets = env
        .aws
        .get_default_scope()
        .get_network()
        .subnets
        .into_iter()
        .filter(|subnet| !subnet.public)
        .map(|subnet| subnet.id);
    python.env("PATH", std::env::var_os("PATH").unwrap()).args(["-c", include_str!("create_nodegroups.py")]);
    python.args([format!("arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}"), env.get_al2023_image_id()]).args(subnets);
    run_command(&mut python, "").await.assert_exit_code(0);
}

#[tokio::test]
async fn imported_nodegroups_keep_their_tags_and_nodes() {
    let env = TestEnvironment::start().await;
    create_nodegroups(&env).await;
    env.aws.get_default_scope().publish_amis();
    let output = env.run_cli(&["import", "--cluster", "demo"], "").await.assert_exit_code(0);
    assert_contains_all(&output.stderr, &["node group Plain_1", "cost-centre"]);
    assert!(!output.stdout.contains("desiredSize") && !output.stdout.contains("amiVersion"));
    assert_contains_all(
        &env.run_cli(&["plan", "-f", "-"], &output.stdout).await.assert_exit_code(2).stdout,
        &["5 to update in place"],
    );

    apply_manifests(&env, &output.stdout).await;
    for name in ["bare", "plain-1", "typed", "untyped", "custom"] {
        let pool = env.wait_until_up_to_date(&format!("demo-{name}")).await;
        assert_eq!((&pool["spec"]["adopt"], &pool["spec"]["deletionPolicy"]), (&json!(true), &json!("Retain")));
    }
    assert_eq!(
        env.get(POOL, "demo-plain-1").await["spec"]["additionalTags"],
        json!({"cost-centre": "42", "team": "web"})
    );
    let (group_tag_calls, operator_calls): (Vec<_>, Vec<_>) = (env.list_mutations().into_iter())
        .filter(|call| call.access_key != USER_ACCESS_KEY)
        .partition(|call| call.action == "CreateOrUpdateTags");
    let group_tags: Vec<_> = group_tag_calls.iter().flat_map(|call| call.request["Tags"].as_array().unwrap()).collect();
    assert_eq!(group_tags.iter().map(|tag| &tag["Key"]).collect::<Vec<_>>(), ["cost-centre"]);
    assert_eq!(operator_calls.iter().map(|call| &call.action).collect::<Vec<_>>(), ["TagResource"; 5]);
    for call in operator_calls {
        let keys = call.request["tags"].as_object().unwrap().keys();
        assert!(keys.into_iter().all(|key| {
            ["ekspool.dev/owner", "ekspool.dev/management-cluster", "kubernetes.io/cluster/demo"]
                .contains(&key.as_str())
        }));
    }
    env.run_cli(&["plan", "-f", "-"], &output.stdout).await.assert_exit_code(0);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn nodegroup_with_a_managed_template_is_skipped() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", json!({"awsLaunchTemplate": {}})).await;
    env.wait_until_up_to_date("web").await;
    env.create_unowned_nodegroup("other", json!({})).await;
    let output = env.run_cli(&["import", "--cluster", "demo", "-o", "json"], "").await.assert_exit_code(2);
    assert_contains_all(&output.stderr, &["node group web: skipped", "is managed by pool"]);
    assert_eq!(output.parse_json()["items"].as_array().unwrap().len(), 1);
    env.run_cli(&["import", "--cluster", "demo", "--nodegroup", "other"], "").await.assert_exit_code(0);
    assert_contains_all(
        &env.run_cli(&["import", "--cluster", "unknown"], "").await.assert_exit_code(1).stderr,
        &["cluster unknown was not found"],
    );
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn ack_template_name_is_resolved_to_an_id() {
    let env = TestEnvironment::start().await;
    for (version, number) in [("3", json!(3)), ("$Latest", json!(null))] {
        let spec =
            json!({"name": "web", "clusterName": "demo", "launchTemplate": {"name": "demo-nodes", "version": version}});
        let ack = json!({"apiVersion": "eks.services.k8s.aws/v1alpha1", "kind": "Nodegroup", "metadata": {"name": "web"}, "spec": spec});
        let output = env.run_cli(&["import", "-o", "json", "-f", "-"], &ack.to_string()).await.assert_exit_code(0);
        let template = &output.parse_json()["items"][0]["spec"]["awsLaunchTemplate"];
        assert_eq!((&template["id"], &template["versionNumber"]), (&json!(DEMO_TEMPLATE), &number));
        assert_eq!(output.stderr.contains("$Latest is omitted"), number.is_null());
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn every_ack_field_is_mapped_or_reported() {
    let output = run_offline(&["import", "-o", "json", "-f", "-"], NODEGROUPS).await.assert_exit_code(0);
    let pools = &output.parse_json()["items"];
    assert_eq!(pools[0]["metadata"], json!({"name": "values", "namespace": "infra"}));
    let values = json!({
        "adopt": true, "deletionPolicy": "Retain", "eksClusterName": "demo", "eksNodegroupName": "Values",
        "region": "eu-west-1", "version": "1.34", "amiType": "AL2023_x86_64_STANDARD", "amiVersion": "1.34.2-20260101",
        "capacityType": "spot", "diskSize": 40, "instanceTypes": ["t3.large"], "labels": {"tier": "web"},
        "roleName": "nodes", "remoteAccess": {"sshKeyName": "ops", "sourceSecurityGroups": ["sg-1"]},
        "scaling": {"minSize": 1, "maxSize": 3, "desiredSize": 2}, "subnetIDs": ["subnet-1"],
        "additionalTags": {"team": "web"}, "taints": [{"key": "gpu", "value": "", "effect": "NoSchedule"}],
        "updateConfig": {"maxUnavailablePercentage": 20}, "rollout": {"force": true},
    });
    let references = json!({
        "adopt": true, "deletionPolicy": "Retain", "eksClusterName": "prod", "eksNodegroupName": "references",
        "roleName": "prod-nodes", "subnetIDs": ["subnet-2"], "remoteAccess": {"sshKeyName": "ops"},
        "scaling": {"minSize": 1, "maxSize": 3},
    });
    assert_eq!((&pools[0]["spec"], &pools[1]["spec"]), (&values, &references));
    let reported =
        ["spec.clientRequestToken", "spec.warmPool", "SecurityGroup bastion", "desiredSize", "deletion-policy=retain"];
    assert_contains_all(&output.stderr, &reported);
    let custom = run_offline(&["import", "-f", "-"], NODEGROUPS.replace("1.34.2-20260101", "ami-0123"))
        .await
        .assert_exit_code(0);
    assert!(custom.stderr.contains("spec.releaseVersion") && !custom.stdout.contains("amiVersion"));
    run_offline(&["validate", "-f", "-"], run_offline(&["import", "-f", "-"], NODEGROUPS).await.stdout)
        .await
        .assert_exit_code(0);
}

#[tokio::test]
async fn operator_tags_are_not_imported() {
    let env = TestEnvironment::start().await;
    env.create_unowned_nodegroup("web", json!({"tags": {"ekspool.dev/management-cluster": "other-uid"}})).await;
    let live = env.run_cli(&["import", "--cluster", "demo"], "").await.assert_exit_code(0);
    assert_contains_all(&live.stderr, &["management cluster other-uid", "ekspool takeover"]);
    let tagged = NODEGROUPS.replace("tags: {team: web}", "tags: {team: web, ekspool.dev/owner: default/web}");
    let ack = run_offline(&["import", "-f", "-"], tagged).await.assert_exit_code(0);
    assert_contains_all(&ack.stderr, &["spec.tags[ekspool.dev/owner]: omitted"]);
    assert!(!live.stdout.contains("ekspool.dev/") && !ack.stdout.contains("ekspool.dev/"));
}

#[tokio::test]
async fn invalid_ack_input_is_reported() {
    let output = run_offline(&["import", "-f", "-"], NODEGROUPS.replace("\"1.34\"", "1.30")).await.assert_exit_code(1);
    assert_contains_all(&output.stderr, &["<stdin>:26: spec.version", "quote it, as in \"1.30\""]);
    assert_eq!(output.stdout, "");
    let unresolved = NODEGROUPS.replace("kind: Cluster", "kind: Addon");
    assert_contains_all(
        &run_offline(&["import", "-f", "-"], &unresolved).await.assert_exit_code(2).stderr,
        &["clusterRef", "--cluster"],
    );
    assert_contains_all(
        &run_offline(&["import", "--cluster", "x1", "-f", "-"], &unresolved).await.assert_exit_code(0).stdout,
        &["Name: x1"],
    );
    for (manifests, expected) in [
        (NODEGROUPS.replace("kind: Nodegroup", "kind: Addon"), &["skipped: Addon", "no Nodegroup"][..]),
        (NODEGROUPS.replacen("kind: Nodegroup", "kind: NodeGroup", 1), &["<stdin>:2: kind: NodeGroup has the wrong"]),
    ] {
        assert_contains_all(&run_offline(&["import", "-f", "-"], manifests).await.assert_exit_code(1).stderr, expected);
    }
}

#[tokio::test]
async fn output_directory_gets_one_file_for_each_pool() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("pools");
    let directory_arg = directory.to_str().unwrap();
    let run_import = async |flags: &[&str], manifests: &str| {
        run_offline(&[&["import", "--output-directory", directory_arg, "-f", "-"], flags].concat(), manifests).await
    };
    let paths = ["references.yaml", "values.yaml"].map(|name| directory.join(name));
    let output = run_import(&["-n", "pools"], NODEGROUPS).await.assert_exit_code(0);
    assert_eq!(output.stdout, format!("{}\n{}\n", paths[0].display(), paths[1].display()));
    let validation = run_offline(&["validate", "-f", directory_arg], "").await.assert_exit_code(0);
    assert_contains_all(&validation.stdout, &["2 valid objects"]);
    run_import(&["-n", "pools"], NODEGROUPS).await.assert_exit_code(0);

    fs::remove_file(&paths[0]).unwrap();
    fs::write(&paths[1], "# edited").unwrap();
    let output = run_import(&["-n", "pools"], NODEGROUPS).await.assert_exit_code(1);
    assert_contains_all(&output.stderr, &["values.yaml exists", "--overwrite"]);
    assert!(!paths[0].exists() && fs::read_to_string(&paths[1]).unwrap() == "# edited");
    run_import(&["-n", "pools", "--overwrite"], NODEGROUPS).await.assert_exit_code(0);
    assert_contains_all(&fs::read_to_string(&paths[1]).unwrap(), &["eksNodegroupName: Values"]);

    let build_nodegroup = |namespace: &str| {
        let (metadata, spec) =
            (json!({"name": "web", "namespace": namespace}), json!({"name": "web", "clusterName": "demo"}));
        json!({"apiVersion": "eks.services.k8s.aws/v1alpha1", "kind": "Nodegroup", "metadata": metadata, "spec": spec})
    };
    let two_namespaces = to_yaml_stream(&[build_nodegroup("a"), build_nodegroup("b")]);
    run_import(&["-o", "json"], &two_namespaces).await.assert_exit_code(0);
    assert!(directory.join("a/web.json").exists() && directory.join("b/web.json").exists());
    assert_contains_all(&run_import(&["-n", "a"], &two_namespaces).await.assert_exit_code(1).stderr, &["two pools"]);
    let output = run_import(&[], &to_yaml_stream(&[build_nodegroup("../a")])).await.assert_exit_code(1);
    assert_contains_all(&output.stderr, &["metadata.namespace"]);
}
