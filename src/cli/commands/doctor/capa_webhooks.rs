//! Checks whether CAPA's webhooks block managed pools, and whether an exemption has outlived its installation.

use super::{CheckReport, CheckResult, CheckStatus};
use crate::{
    api::{capa_webhooks, kind::Kind, names, object::Pool},
    cli::aws_session::MAX_CONCURRENT_TASKS,
    k8s::{capa_exemption::list_capa_configurations, client::ApiClient},
    util::text::{format_count, join_items},
    validation::update::allows_replacement,
    webhook::Phase,
};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const ADVICE: &str = "set the chart value capa.exemptManagedPools";

/// `pools` are the claimed pools. Reports nothing if CAPA has no webhook configuration.
pub(super) async fn check_webhooks(client: &ApiClient, pools: &[Pool]) -> Vec<CheckReport> {
    let create_report = |result| CheckReport::new("CAPA's webhooks", result);
    match read_configurations(client).await {
        Err(error) => vec![create_report(Err(error.into()))],
        Ok(configurations) if configurations.is_empty() => Vec::new(),
        Ok(configurations) => {
            let admission = create_report(check_pools(client, &configurations, pools).await);
            let create_exemption_report = |result| CheckReport::new("Exemption from CAPA's webhooks", result);
            let exemption = match find_unrequested_exemptions(client, &configurations).await {
                Ok(installations) if installations.is_empty() => return vec![admission],
                Ok(installations) => {
                    let names = join_items(&installations, ", ");
                    let message = format!("installation {names} has been removed or has disabled it, but it remains");
                    let commands = configurations.iter().map(|installed| format_removal(installed, &installations));
                    let report = create_exemption_report(Ok((CheckStatus::Warning, message)));
                    CheckReport { commands: commands.collect(), ..report }
                }
                Err(error) => create_exemption_report(Err(error.into())),
            };
            vec![admission, exemption]
        }
    }
}

async fn read_configurations(client: &ApiClient) -> kube::Result<Vec<Value>> {
    let mut configurations = Vec::new();
    for configuration in list_capa_configurations(&client.0) {
        configurations.extend(configuration.api.get_opt(configuration.name).await?.map(|object| json!(object)));
    }
    Ok(configurations)
}

async fn check_pools(client: &ApiClient, configurations: &[Value], pools: &[Pool]) -> CheckResult {
    if configurations.iter().all(capa_webhooks::is_exempting) {
        return Ok((CheckStatus::Ok, "managed pools are exempt".into()));
    }
    let dry_runs = stream::iter(pools).map(|pool| find_rejection(client, pool));
    let rejections: Vec<_> = dry_runs.buffered(MAX_CONCURRENT_TASKS).try_collect().await?;
    let rejections: Vec<_> = rejections.into_iter().flatten().collect();
    if let Some(example) = rejections.first() {
        let pool_count = format_count(rejections.len(), "pool");
        return Ok((CheckStatus::Failed, format!("every update of {pool_count} is blocked: {ADVICE}. {example}")));
    }
    if let Some(pool) = pools.iter().find(|pool| allows_replacement(&pool.spec)) {
        let message = format!(
            "pool {} sets spec.rollout.replacementPolicy, but CAPA rejects most edits that need a replacement: {ADVICE}",
            pool.key
        );
        return Ok((CheckStatus::Warning, message));
    }
    Ok((CheckStatus::Ok, format!("a dry run was admitted for {}", format_count(pools.len(), "pool"))))
}

/// The error of one of CAPA's webhooks for an update of `pool` that changes nothing.
async fn find_rejection(client: &ApiClient, pool: &Pool) -> kube::Result<Option<String>> {
    let api = client.api(Kind::Pool, Kind::Pool.versions()[0], &pool.key.namespace);
    // The API server quotes the webhook's name, which in CAPA ends with the API group.
    let name_suffix = format!(".{}\"", Kind::Pool.group());
    match api.patch(&pool.key.name, &PatchParams::default().dry_run(), &Patch::Merge(json!({}))).await {
        Err(kube::Error::Api(status)) if status.message.contains("webhook \"") => {
            Ok(status.message.contains(&name_suffix).then(|| format!("{}: {}", pool.key, status.message)))
        }
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
        result => result.map(|_| None),
    }
}

/// The installations that an exemption is recorded for, and that do not run with `--exempt-managed-pools`.
async fn find_unrequested_exemptions<'a>(
    client: &ApiClient,
    configurations: &'a [Value],
) -> kube::Result<BTreeSet<&'a str>> {
    let api = Api::<DynamicObject>::all_with(client.0.clone(), &Phase::Mutating.resource());
    let mut unrequested = BTreeSet::new();
    for name in configurations.iter().flat_map(capa_webhooks::list_requesters).collect::<BTreeSet<_>>() {
        let own_configuration = api.get_opt(name).await?;
        if own_configuration.is_none_or(|own| !own.annotations().contains_key(names::EXEMPTS_MANAGED_POOLS)) {
            unrequested.insert(name);
        }
    }
    Ok(unrequested)
}

/// The patch contains only label and annotation syntax, which has no quote.
fn format_removal(installed: &Value, installations: &BTreeSet<&str>) -> String {
    let desired =
        installations.iter().fold(installed.clone(), |current, name| capa_webhooks::remove_exemption(&current, name));
    let (kind, metadata) = (installed["kind"].as_str().unwrap_or_default(), &installed["metadata"]);
    let precondition = json!({"op": "test", "path": "/metadata/resourceVersion", "value": metadata["resourceVersion"]});
    let operations = json_patch::diff(installed, &desired).0.into_iter().map(|operation| json!(operation));
    let patch: Value = [precondition].into_iter().chain(operations).collect();
    format!("kubectl patch {kind} {} --type=json --patch '{patch}'", metadata["name"].as_str().unwrap_or_default())
}
