//! Applies the examples, and the third-party manifests in the directory `SHARED_MANIFESTS` if that is set.

use crate::environment::{
    ExpectedRollouts, POOL, TestEnvironment, assert_contains_all, build_machine_template_patch, merge_json,
};
use sandbox::get_repository_root;
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| path.is_file());
    files.sort();
    files
}

/// Applies the pool in `path` and creates the parent objects that it needs. Returns the pool's name or the rejection
/// message.
async fn apply_manifest_file(env: &TestEnvironment, path: &Path) -> Result<String, String> {
    let zone = regex::Regex::new(r"[a-z]{2}-[a-z]+-\d([abc])\b").unwrap();
    let text = zone.replace_all(&std::fs::read_to_string(path).unwrap(), "us-east-1$1").into_owned();
    let documents: Vec<_> =
        serde_yaml::Deserializer::from_str(&text).map(|document| Value::deserialize(document).unwrap()).collect();
    let find_by_kind =
        |kind: &str| documents.iter().find(|document| document["kind"] == kind).cloned().unwrap_or_default();
    let (pool, owner) =
        (merge_json(find_by_kind(POOL.name), json!({"metadata": {"namespace": null}})), find_by_kind("MachinePool"));
    let applied = env.run_kubectl(&["apply", "-f", "-"], &pool.to_string()).await;
    if !applied.success {
        return Err(applied.stderr);
    }
    let (name, spec) = (pool["metadata"]["name"].as_str().unwrap(), &pool["spec"]);
    let mut bootstrap = json!({"version": owner["spec"]["template"]["spec"]["version"]});
    if spec["awsLaunchTemplate"].is_object() {
        env.apply_secret(name, &env.build_node_config()).await;
        bootstrap["bootstrap"] = json!({"dataSecretName": name});
    }
    if let Some(role) = spec["roleName"].as_str() {
        env.call_aws_out_of_band("iam", "CreateRole", json!({"RoleName": role, "AssumeRolePolicyDocument": "{}"}));
        env.call_aws_out_of_band(
            "iam",
            "AttachRolePolicy",
            json!({"RoleName": role, "PolicyArn": "arn:aws:iam::aws:policy/AmazonEKSWorkerNodePolicy"}),
        );
    }
    let replicas = owner["spec"]["replicas"].as_i64().or(spec["scaling"]["minSize"].as_i64());
    env.create_machine_pool(
        name,
        merge_json(
            build_machine_template_patch(bootstrap),
            json!({"metadata": {"annotations": owner["metadata"]["annotations"]}, "spec": {"replicas": replicas}}),
        ),
    )
    .await;
    Ok(name.to_owned())
}

#[tokio::test]
async fn each_manifest_becomes_ready_or_is_rejected_with_its_error() {
    let env = TestEnvironment::start().await;
    let aws = env.aws.get_default_scope();
    aws.add_image("ami-0123456789abcdef0", "their-image", "x86_64", "111122223333");
    aws.add_subnet("subnet-0123456789abcdef0", "us-east-1a", false);
    aws.add_subnet("subnet-0123456789abcdef1", "us-east-1b", false);
    let examples = get_repository_root().join("examples");
    env.run_kubectl(&["apply", "-f", examples.to_str().unwrap()], "").await.into_stdout().unwrap();
    assert_eq!(env.list(POOL).await.len(), list_files(&examples).len());
    for path in std::env::var_os("SHARED_MANIFESTS").iter().flat_map(|directory| list_files(directory.as_ref())) {
        let text = std::fs::read_to_string(&path).unwrap();
        let old_version = ["v1alpha3", "v1alpha4", "v1beta1"]
            .into_iter()
            .find(|version| text.contains(&format!("{version}\nkind: {}", POOL.name)));
        let expected_error = old_version.or(text.contains("\n  roleArn:").then_some("spec.roleArn"));
        match (apply_manifest_file(&env, &path).await, expected_error) {
            (Ok(_), None) => {}
            (Err(rejection), Some(expected_error)) => assert_contains_all(&rejection, &[expected_error]),
            (result, _) => panic!("{}: {result:?}", path.display()),
        }
    }
    for pool in env.list(POOL).await {
        let name = pool["metadata"]["name"].as_str().unwrap();
        // On ekspool's own CRD this type is explicit, and the cluster's version has no AL2 AMI (AMI-8).
        if pool["spec"]["amiType"] == "AL2_x86_64" && pool["spec"]["awsLaunchTemplate"].is_null() {
            assert_contains_all(&env.wait_until_stalled(name, "VersionInvalid").await, &["AL2 images end"]);
            env.patch_pool_spec(name, json!({"amiType": null})).await;
        }
        env.wait_until_up_to_date(name).await;
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}
