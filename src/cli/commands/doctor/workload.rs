//! Checks access to the workload clusters: what the operator has reported, and otherwise a request as the caller.

use super::{CheckReport, CheckStatus};
use crate::{
    api::{diagnostic::Reason, event::Transition, kind::Kind, object::Pool, status::ConditionType},
    cli::{
        aws_session::MAX_CONCURRENT_TASKS,
        connection::{AllNamespacesArgs, KubeSession},
        dry_run::DryRunner,
        output,
    },
    model::workload::WorkloadError,
    util::text::format_count,
};
use futures::{StreamExt, stream};
use k8s_openapi::api::events::v1::Event;
use kube::api::{Api, ListParams};
use std::collections::BTreeMap;

/// The subject of the ClusterRoleBinding in `RBAC_MANIFEST`.
const KUBERNETES_GROUP: &str = "ekspool";
const RBAC_MANIFEST: &str = "config/workload/rbac.yaml";

/// One report for each EKS cluster that has a pool.
pub async fn check_clusters(runner: &DryRunner, pools: &[Pool]) -> Vec<CheckReport> {
    let mut pools_by_cluster = BTreeMap::<_, Vec<&Pool>>::new();
    for pool in pools {
        if let Some(binding) = pool.binding() {
            let cluster_key = (&binding.location.cluster, &binding.location.region, &binding.account);
            pools_by_cluster.entry(cluster_key).or_default().push(pool);
        }
    }
    let checks = stream::iter(pools_by_cluster)
        .map(async |((cluster, region, _), pools)| check_cluster(runner, cluster, region, &pools).await);
    checks.buffered(MAX_CONCURRENT_TASKS).collect().await
}

async fn check_cluster(runner: &DryRunner, cluster: &str, region: &str, pools: &[&Pool]) -> CheckReport {
    let find_stall = |reason| {
        pools.iter().find_map(|pool| {
            let stalled = pool.status.find_true_condition(ConditionType::Stalled)?;
            let message = stalled.message.as_deref().unwrap_or_default();
            (stalled.parse_reason() == Some(reason)).then(|| format!("pool {} is Stalled: {message}", pool.key))
        })
    };
    let (status, message, needs_grant) = if let Some(denial) = find_stall(Reason::WorkloadAccessDenied) {
        (CheckStatus::Failed, format!("{denial}. To grant access:"), true)
    } else if let Some(error) = find_stall(Reason::WorkloadClusterUnreachable) {
        (CheckStatus::Failed, format!("{error}. Check the operator's network path to the cluster endpoint"), false)
    } else if let Some(pool) = pools.iter().find(|pool| is_draining_with_access(pool)) {
        (CheckStatus::Ok, format!("the operator has evicted pods for pool {}", pool.key), false)
    } else {
        probe_access(runner, pools).await
    };
    let commands = if needs_grant { list_grant_commands(cluster, region) } else { Vec::new() };
    CheckReport { name: format!("Workload cluster {cluster} in {region}"), status, message, commands }
}

/// Returns the status, the message, and whether the commands that grant access follow it.
async fn probe_access(runner: &DryRunner, pools: &[&Pool]) -> (CheckStatus, String, bool) {
    // Only a standalone pool depends on an access entry. The others have the token in CAPA's kubeconfig Secret.
    let standalone_pool = pools.iter().find(|pool| pool.spec.is_standalone());
    let result = match standalone_pool.or(pools.first()) {
        Some(pool) => runner.check_workload_access(pool).await,
        None => Ok(None),
    };
    let is_role_assumed = runner.aws.is_role_assumed();
    let outcome = match result {
        Ok(Some(Ok(()))) if is_role_assumed || standalone_pool.is_none() => {
            return (CheckStatus::Ok, "it grants every permission that a drain needs".into(), false);
        }
        Ok(Some(Err(WorkloadError::Denied(denial)))) if is_role_assumed => {
            return (CheckStatus::Failed, format!("{denial}. To grant access:"), true);
        }
        Ok(Some(Ok(()))) => "your credentials may drain it".into(),
        Ok(Some(Err(error))) => format!("your request failed: {error}"),
        Ok(None) => "not checked, because its pool is waiting or stalled".into(),
        Err(error) => output::format_error_chain(&error.into()),
    };
    let advice = match standalone_pool {
        Some(_) => "To check the operator's access, pass its role as --role-arn. To grant it:",
        None => "The operator uses the token in CAPA's kubeconfig Secret, which needs no access entry",
    };
    (CheckStatus::Unknown, format!("{outcome}. {advice}"), standalone_pool.is_some())
}

fn is_draining_with_access(pool: &Pool) -> bool {
    pool.status.replacement.as_ref().is_some_and(|replacement| replacement.evicted_pods > Some(0))
}

fn list_grant_commands(cluster: &str, region: &str) -> Vec<String> {
    let (cluster, region) = (quote_shell_word(cluster), quote_shell_word(region));
    vec![
        format!("kubectl --context \"$WORKLOAD_CONTEXT\" apply -f {RBAC_MANIFEST}"),
        format!(
            "aws eks create-access-entry --region {region} --cluster-name {cluster} \
             --principal-arn \"$OPERATOR_ROLE_ARN\" --kubernetes-groups {KUBERNETES_GROUP}"
        ),
    ]
}

/// The values come from an annotation that anyone who edits the pool can set, and are pasted into a shell.
fn quote_shell_word(word: &str) -> String {
    let is_literal = word.chars().all(|character| character.is_ascii_alphanumeric() || matches!(character, '-' | '_'));
    if is_literal && !word.is_empty() { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// A deletion without access does not stall, and its pool is gone, so only an Event reports it.
pub async fn check_skipped_drains(session: &KubeSession, scope: AllNamespacesArgs) -> CheckReport {
    let client = session.client.0.clone();
    let api: Api<Event> =
        if scope.all_namespaces { Api::all(client) } else { Api::namespaced(client, &session.namespace) };
    let selector = format!("reason={},regarding.kind={}", Transition::DrainSkipped, Kind::Pool);
    let result = match api.list(&ListParams::default().fields(&selector)).await {
        Err(error) => (CheckStatus::Unknown, output::format_error_chain(&error.into())),
        Ok(events) => match events.items.iter().max_by_key(|event| &event.metadata.creation_timestamp) {
            None => (CheckStatus::Ok, "no recent Event reports a deletion without a drain".into()),
            Some(latest) => {
                let (count, note) =
                    (format_count(events.items.len(), "Event"), latest.note.as_deref().unwrap_or_default());
                (CheckStatus::Warning, format!("{count}, the latest: {note}"))
            }
        },
    };
    CheckReport::new("Skipped drains", Ok(result))
}
