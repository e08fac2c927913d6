//! An installation must not obstruct CAPA's upgrades or its pools.

use super::environment::ChartEnvironment;
use crate::environment::{
    ExpectedRollouts, MACHINE_POOL, POOL, TestEnvironment, assert_contains_all, get_condition, wait_until,
};
use sandbox::Crds;
use serde_json::json;

const POOL_CRD: &str = "crd/awsmanagedmachinepools.infrastructure.cluster.x-k8s.io";

#[tokio::test]
async fn capa_crds_apply_without_a_conflict_and_capa_pools_are_never_released() {
    let env = ChartEnvironment::start(Crds::WithCapa).await;
    let capa_crds = json!({"apiVersion": "v1", "kind": "List", "items": env.control_plane.capa_crds()}).to_string();
    let apply_capa_crds = async || env.try_kubectl("apply --server-side --field-manager=flux -f -", &capa_crds).await;
    env.run_cli("crds install").await.assert_exit_code(0);
    let mut extended = env.get(POOL_CRD).await;
    apply_capa_crds().await.into_stdout().unwrap();

    // Release 0.1.0 wrote the extension as the manager "unknown".
    extended["metadata"]["resourceVersion"] = env.get(POOL_CRD).await["metadata"]["resourceVersion"].take();
    env.try_kubectl("replace --field-manager=unknown -f -", &extended.to_string()).await.into_stdout().unwrap();
    assert_contains_all(&apply_capa_crds().await.stderr, &[r#"conflict with "unknown""#]);
    env.deploy_release("ekspool", json!({})).await;
    env.create_pool("default", "web").await;
    for _ in 0..2 {
        apply_capa_crds().await.into_stdout().unwrap();
        assert_contains_all(&env.get(POOL_CRD).await["spec"]["versions"].to_string(), &["eksClusterName"]);
    }

    env.stop_operator("ekspool").await;
    let finalizers = ["awsmanagedmachinepools.infrastructure.cluster.x-k8s.io"];
    let fields = json!({"metadata": {"finalizers": finalizers}, "spec": {"eksNodegroupName": "capa"}});
    env.apply(&POOL.build_namespaced_object("default", "capa", fields)).await;
    env.run_kubectl("delete awsmanagedmachinepool/capa --wait=false").await;
    assert_contains_all(&env.run_cli("release capa").await.assert_exit_code(1).stderr, &["not managed by ekspool"]);
    env.run_cli("release --all --delete").await.assert_exit_code(0);
    let remaining = env.run_kubectl("get awsmanagedmachinepools --output=jsonpath={.items[*].metadata.name}").await;
    assert_eq!(remaining, "capa");
    env.assert_nodegroups_are_kept(1);
}

#[tokio::test]
async fn clusterapi_provider_of_cluster_autoscaler_is_reported() {
    const MANAGED_BY: &str = "cluster.x-k8s.io/replicas-managed-by";
    const MAX_SIZE: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
    let env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("web", json!({}), json!({})).await;
    env.wait_until_up_to_date("web").await;
    for (annotations, expected) in [
        (json!({MAX_SIZE: "5"}), Some("has no Machines")),
        (json!({MANAGED_BY: "external-autoscaler"}), Some("are reverted")),
        (json!({MAX_SIZE: null}), None),
    ] {
        env.patch(MACHINE_POOL, "web", json!({"metadata": {"annotations": annotations}})).await;
        wait_until(&format!("the warning {expected:?}"), async || {
            let message = get_condition(&env.get(POOL, "web").await, "Warning")["message"].to_string();
            let is_expected = match expected {
                Some(consequence) => message.contains(consequence) && message.contains("--cloud-provider=aws"),
                None => !message.contains("clusterapi"),
            };
            if is_expected { Ok(()) } else { Err(message) }
        })
        .await;
    }
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}
