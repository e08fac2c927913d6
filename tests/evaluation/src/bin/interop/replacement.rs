//! The steps that replace the node group of a pool that CAPA created.

use std::collections::HashSet;
use std::pin::pin;

use anyhow::{Context, Result, ensure};
use evaluation::{CAPA_KEY, get_condition, is_pod_available, wait_until};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::{Api, ListParams, Patch, PatchParams};
use kube::runtime::{reflector, watcher};
use sandbox::{MACHINE_POOL, POOL};
use serde_json::{Value, json};

use crate::environment::{FIXTURE, InteropEnvironment, WAIT_TIMEOUT, ensure_no_calls};
use crate::steps::{NO_TEMPLATE, request_contains, set_managed_label};

const REPLICAS: usize = 4;

/// CAPA's webhook makes `amiType` and `capacityType` immutable.
fn build_edit() -> Value {
    let rollout = json!({"replacementPolicy": "IfRequired", "blueGreen": {"soak": "2s"}});
    json!({"spec": {"amiType": "AL2023_x86_64_STANDARD", "capacityType": "spot", "rollout": rollout}})
}

pub async fn exempt_managed_pools(environment: &mut InteropEnvironment) -> Result<()> {
    let pools = environment.objects.build_api(POOL, FIXTURE.namespace);
    let try_edit =
        async || pools.patch(NO_TEMPLATE, &PatchParams::default().dry_run(), &Patch::Merge(build_edit())).await;
    let rejection = try_edit().await.err().context("CAPA's webhook admitted a change of amiType")?.to_string();
    ensure!(rejection.contains("awsmanagedmachinepool.infrastructure"), "expected CAPA's rejection, got {rejection}");

    let args = ["template", "ekspool", "--namespace=ekspool-system", "--show-only=templates/rbac.yaml"];
    let chart = sandbox::get_repository_root().join("config/chart").display().to_string();
    let control_plane = &environment.control_plane;
    let rbac = control_plane.run_helm(&[&args[..], &[&chart, "--set=capa.exemptManagedPools=true"]].concat()).await?;
    let applied = control_plane.run_kubectl(&["apply", "-f", "-"], &rbac.stdout).await?;
    ensure!(rbac.success && applied.success, "applying the chart's RBAC failed: {}{}", rbac.stderr, applied.stderr);
    environment.start_operator(vec!["--exempt-managed-pools".into()]).await?;
    wait_until("the edit to be admitted", WAIT_TIMEOUT, async || Ok(try_edit().await.map(drop)?)).await
}

pub async fn replace_nodegroup(environment: &InteropEnvironment) -> Result<()> {
    let client = environment.workload.create_client().await?;
    environment.merge_patch(POOL, NO_TEMPLATE, json!({"spec": {"labels": {"pool": NO_TEMPLATE}}})).await?;
    deploy_application(environment, &client).await?;

    let call_index = environment.aws.call_count();
    let replace = async {
        environment.merge_patch(POOL, NO_TEMPLATE, build_edit()).await?;
        environment.wait_until_up_to_date(NO_TEMPLATE).await
    };
    let mut pod_uids = HashSet::new();
    let pool = tokio::select! {
        pool = replace => pool?,
        error = watch_availability(&client, &mut pod_uids) => return error,
    };
    ensure!(pod_uids.len() == 2 * REPLICAS, "expected each pod to move once, but there were {} pods", pod_uids.len());

    let green_name = pool["status"]["nodegroup"]["name"].as_str().unwrap_or_default();
    ensure!(green_name != NO_TEMPLATE, "the node group was not replaced: {}", pool["status"]);
    let nodes = Api::<Node>::all(client).list(&ListParams::default().labels(&format!("pool={NO_TEMPLATE}"))).await?;
    let is_green = |node: &Node| node.labels()["eks.amazonaws.com/nodegroup"] == green_name;
    ensure!(nodes.items.len() == 2 && nodes.iter().all(is_green), "expected only two Nodes of {green_name}");
    let lists_green = |owner: &Value| nodes.iter().all(|node| owner["status"].to_string().contains(&node.name_any()));
    environment.wait_for_object(MACHINE_POOL, NO_TEMPLATE, "listing the new Nodes", lists_green).await?;
    environment.wait_until_running(NO_TEMPLATE).await?;

    // CAPA would create the node group of `spec.eksNodegroupName` again.
    set_managed_label(environment, NO_TEMPLATE, false).await?;
    let is_rejected = |pool: &Value| get_condition(pool, "Stalled")["reason"] == "HandBackRefused";
    environment.wait_for_object(POOL, NO_TEMPLATE, "stalled", is_rejected).await?;
    set_managed_label(environment, NO_TEMPLATE, true).await?;
    environment.wait_until_up_to_date(NO_TEMPLATE).await?;
    let calls = environment.aws.list_calls_since(call_index).into_iter();
    ensure_no_calls(calls.filter(|call| call.access_key == CAPA_KEY && request_contains(call, NO_TEMPLATE)))
}

async fn deploy_application(environment: &InteropEnvironment, client: &kube::Client) -> Result<()> {
    let pod_spec = json!({"nodeSelector": {"pool": NO_TEMPLATE}});
    for manifest in evaluation::build_application("web", REPLICAS, 1, pod_spec) {
        environment.workload.apply(manifest).await?;
    }
    wait_until("the pods to be Ready", WAIT_TIMEOUT, async || {
        let pods = Api::<Pod>::all(client.clone()).list(&ListParams::default()).await?;
        let count = pods.iter().filter(|pod| is_pod_available(pod)).count();
        ensure!(count == REPLICAS, "{count} pods are Ready");
        Ok(())
    })
    .await
}

/// Returns only with an error. Cluster API deletes a Node whose id leaves `providerIDList`, which would end its pods.
async fn watch_availability(client: &kube::Client, pod_uids: &mut HashSet<String>) -> Result<()> {
    let (pods, writer) = reflector::store();
    let mut events = pin!(reflector(writer, watcher(Api::<Pod>::all(client.clone()), watcher::Config::default())));
    while events.try_next().await?.is_some() {
        pod_uids.extend(pods.state().iter().filter_map(|pod| pod.uid()));
        let available_count = pods.state_filter(is_pod_available).len();
        ensure!(pods.is_empty() || available_count >= REPLICAS - 1, "only {available_count} pods were available");
    }
    anyhow::bail!("the pod watch ended")
}
