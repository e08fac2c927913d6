//! Several installations, and changes of an installation's shard.

use super::environment::ChartEnvironment;
use crate::environment::{assert_contains_all, wait_until, wait_until_equal};
use sandbox::{Crds, OPERATOR_NAMESPACE};
use serde_json::{Value, json};

fn build_values(watch_namespace: &str) -> Value {
    json!({"watchNamespace": watch_namespace, "standaloneNamespaces": [{"name": "default"}, {"name": "team"}]})
}

async fn count_leaders(env: &ChartEnvironment, name: &str) -> usize {
    let metrics = env.fetch_from_pods(name, "/metrics").await;
    metrics.iter().filter(|text| text.lines().any(|line| line == "ekspool_leader 1")).count()
}

/// Every ready replica tries to acquire its Lease meanwhile.
async fn wait_for_lease_renewals(env: &ChartEnvironment) {
    let lease = format!("lease/ekspool -n {OPERATOR_NAMESPACE}");
    let get_renew_time = async || env.get(&lease).await["spec"]["renewTime"].clone();
    for _ in 0..2 {
        let previous = get_renew_time().await;
        wait_until_equal("a renewal of the Lease", true, async || get_renew_time().await != previous).await;
    }
}

async fn set_min_ready_seconds(env: &ChartEnvironment, seconds: u32) {
    let patch = json!({"spec": {"minReadySeconds": seconds}});
    env.run_kubectl(&format!("patch deployment/ekspool -n {OPERATOR_NAMESPACE} -p {patch}")).await;
}

#[tokio::test]
async fn each_pool_has_one_manager_while_shards_overlap_and_change() {
    let env = ChartEnvironment::start(Crds::None).await;
    env.run_kubectl("create namespace team").await;
    env.deploy_release("ekspool", build_values("")).await;
    env.create_pool("team", "web").await;

    env.deploy_release("second", build_values("")).await;
    wait_until("the second installation to reconcile", async || {
        let metrics = env.fetch_from_pods("second", "/metrics").await.concat();
        if metrics.contains(r#"ekspool_passes_total{kind="pool""#) { Ok(()) } else { Err(metrics) }
    })
    .await;
    env.resize_pool("team", "web", 3).await;
    assert!(!env.fetch_from_pods("second", "/metrics").await.concat().contains("ekspool_aws_calls_total{"));
    assert_contains_all(&env.deployments.read_log(), &["overlaps other installations", "second (all namespaces)"]);
    let overlap = "ekspool (all namespaces) and second (all namespaces) overlap in 1 pool, which only ekspool manages";
    assert_contains_all(&env.run_cli("doctor").await.assert_exit_code(1).stdout, &[overlap]);

    // The old pod keeps running beside the new one, as in a slow rolling update.
    set_min_ready_seconds(&env, 500).await;
    env.submit_release("ekspool", build_values("default")).await;
    env.wait_for_pod_count("ekspool", 2).await;
    wait_for_lease_renewals(&env).await;
    assert!(count_leaders(&env, "ekspool").await <= 1);
    set_min_ready_seconds(&env, 0).await;
    env.wait_for_rollout("ekspool").await;

    env.resize_pool("team", "web", 4).await;
    assert_contains_all(&env.fetch_from_pods("second", "/metrics").await.concat(), &["UpdateNodegroupConfig"]);
    env.deploy_release("second", build_values("team")).await;
    wait_until("doctor to find no overlap", async || {
        let report = env.run_cli("doctor").await.stdout;
        if report.contains("2 installations, no overlap") { Ok(()) } else { Err(report) }
    })
    .await;
    assert_eq!(env.count_aws_calls("UpdateNodegroupConfig"), 2);
    env.assert_nodegroups_are_kept(1);
}

#[tokio::test]
async fn namespace_shard_has_access_only_to_its_own_secrets() {
    let env = ChartEnvironment::start(Crds::None).await;
    env.run_kubectl("create namespace team").await;
    // The namespace of CAPA's identities does not exist at first.
    env.deploy_release("ekspool", build_values("team")).await;
    env.run_kubectl("create namespace capa-system").await;
    env.deploy_release("ekspool", build_values("team")).await;
    env.create_pool("team", "web").await;
    for (request, is_allowed) in [
        ("list secrets -n team", true),
        ("get secrets/keys -n capa-system", true),
        ("get secrets/ekspool-webhook-tls -n ekspool-system", true),
        ("list secrets -n capa-system", false),
        ("get secrets/other -n ekspool-system", false),
        ("get secrets/other -n default", false),
        ("create secrets -n kube-system", false),
    ] {
        let arguments = format!("auth can-i {request} --as=system:serviceaccount:{OPERATOR_NAMESPACE}:ekspool");
        assert_eq!(env.try_kubectl(&arguments, "").await.success, is_allowed, "{request}");
    }

    // A replica must start and release the pools although the namespace's Role is already deleted.
    env.stop_operator("ekspool").await;
    env.run_kubectl("delete namespace team --wait=false").await;
    wait_until_equal("the RoleBinding", Value::Null, async || env.get("rolebinding/ekspool-secrets -n team").await)
        .await;
    env.run_kubectl(&format!("scale deployment/ekspool -n {OPERATOR_NAMESPACE} --replicas=1")).await;
    wait_until_equal("the pool", Value::Null, async || env.get("awsmanagedmachinepool/web -n team").await).await;
    env.assert_nodegroups_are_kept(1);
}

/// Release 0.1.0 names a shard's Lease after the shard.
#[tokio::test]
async fn shard_waits_for_the_lease_of_release_0_1_0() {
    let env = ChartEnvironment::start(Crds::None).await;
    let name = format!("ekspool-{}", ekspool::util::json::compute_digest(&(Some("default"), None::<&str>)));
    env.run_kubectl(&format!("create namespace {OPERATOR_NAMESPACE}")).await;
    env.apply(&json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"namespace": OPERATOR_NAMESPACE, "name": name},
        "spec": {"holderIdentity": "previous-release", "leaseDurationSeconds": 3600},
    }))
    .await;
    env.deploy_release("ekspool", build_values("default")).await;
    let spec = json!({"eksClusterName": "demo", "eksNodegroupName": "web"});
    env.apply(&sandbox::POOL.build_namespaced_object("default", "web", json!({"spec": spec}))).await;
    wait_for_lease_renewals(&env).await;
    assert_eq!(env.aws.call_count(), 0);

    env.run_kubectl(&format!("delete lease/{name} -n {OPERATOR_NAMESPACE}")).await;
    wait_until_equal("the node group count", 1, async || env.count_aws_calls("CreateNodegroup")).await;
}
