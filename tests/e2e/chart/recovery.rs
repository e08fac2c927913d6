//! Deleting the operator's namespace while it contains standalone pools.

use super::environment::ChartEnvironment;
use crate::environment::{assert_contains_all, wait_until, wait_until_equal};
use sandbox::{Crds, OPERATOR_NAMESPACE};
use serde_json::{Value, json};

async fn install_with_pools(env: &ChartEnvironment, names: &[&str]) {
    env.deploy_release("ekspool", json!({"standaloneNamespaces": []})).await;
    for name in names {
        env.create_pool(OPERATOR_NAMESPACE, name).await;
    }
}

/// Returns once the namespace controller has deleted the pools, which their finalizers keep.
async fn delete_namespace(env: &ChartEnvironment) {
    env.run_kubectl(&format!("delete namespace {OPERATOR_NAMESPACE} --wait=false")).await;
    wait_until("every pool to be terminating", async || {
        let pools = env.get("awsmanagedmachinepools -A").await;
        let is_deleting = |pool: &Value| pool["metadata"]["deletionTimestamp"].is_string();
        if pools["items"].as_array().unwrap().iter().all(is_deleting) { Ok(()) } else { Err(pools) }
    })
    .await;
}

async fn wait_until_namespace_is_deleted(env: &ChartEnvironment) {
    let namespace = format!("namespace/{OPERATOR_NAMESPACE}");
    wait_until_equal("the namespace", Value::Null, async || env.get(&namespace).await).await;
}

#[tokio::test]
async fn deleted_operator_namespace_is_recovered_and_keeps_its_nodegroups() {
    let env = ChartEnvironment::start(Crds::None).await;
    install_with_pools(&env, &["live", "patched", "released"]).await;
    let release = async |arguments: &str| env.run_cli(&format!("release {arguments} -n {OPERATOR_NAMESPACE}")).await;
    assert_contains_all(&release("live --delete").await.assert_exit_code(1).stderr, &["is running", "Retain"]);

    // Without `helm uninstall`, the webhooks stay registered and fail closed.
    env.stop_operator("ekspool").await;
    let patch_pool = async |name: &str, patch: Value| {
        let arguments = format!("patch awsmanagedmachinepool/{name} -n {OPERATOR_NAMESPACE} --type=merge -p {patch}");
        env.try_kubectl(&arguments, "").await
    };
    let edit = json!({"metadata": {"finalizers": null}, "spec": {"eksClusterName": "other"}});
    assert_contains_all(&patch_pool("live", edit).await.stderr, &["failed calling webhook"]);
    assert_contains_all(&release("live").await.assert_exit_code(1).stderr, &["is not being deleted", "--delete"]);
    assert_contains_all(&release("--all").await.assert_exit_code(0).stderr, &["no pool to release"]);
    assert_contains_all(&release("live --delete --dry-run").await.assert_exit_code(0).stdout, &["would be released"]);
    assert_contains_all(&release("live --delete").await.assert_exit_code(0).stdout, &["node group live", "is kept"]);
    assert!(env.get(&format!("awsmanagedmachinepool/live -n {OPERATOR_NAMESPACE}")).await.is_null());

    delete_namespace(&env).await;
    patch_pool("patched", json!({"metadata": {"finalizers": null}})).await.into_stdout().unwrap();
    assert_contains_all(&release("--all").await.assert_exit_code(0).stdout, &["ekspool-system/released: released"]);
    wait_until_namespace_is_deleted(&env).await;

    // The new release inherits the cluster-scoped objects, and the pool adopts its node group.
    install_with_pools(&env, &["released"]).await;
    env.uninstall_release("ekspool").await;
    delete_namespace(&env).await;
    assert_contains_all(&env.run_cli("release --all -A").await.assert_exit_code(0).stdout, &["released: released"]);
    wait_until_namespace_is_deleted(&env).await;
    env.assert_nodegroups_are_kept(3);
}
