//! Checks that no two installations select the same pool.

use super::{CheckResult, CheckStatus};
use crate::{
    api::{kind::Kind, object::Meta},
    cli::installation::list_installations,
    k8s::{client::ApiClient, installation::Installation},
    util::text::{format_count, join_items},
    webhook::Phase,
};

pub async fn check_overlap(client: &ApiClient) -> CheckResult {
    let installations = list_installations(client, Phase::Validating).await?;
    let mut status = CheckStatus::Ok;
    let mut findings = Vec::new();
    for older in &installations {
        for newer in installations.iter().filter(|newer| older.precedes(newer) && older.shard.overlaps(&newer.shard)) {
            let pool_count = count_shared_pools(client, older, newer).await?;
            // A namespace shard and a filter shard may be intended to share no pool. Equal shards never are.
            if pool_count > 0 || older.shard == newer.shard {
                status = CheckStatus::Failed;
            } else if status == CheckStatus::Ok {
                status = CheckStatus::Warning;
            }
            let pools = format_count(pool_count, "pool");
            findings.push(format!("{older} and {newer} overlap in {pools}, which only {} manages", older.name));
        }
    }
    if findings.is_empty() {
        return Ok((status, format!("{}, no overlap", format_count(installations.len(), "installation"))));
    }
    let advice = "give each installation a distinct watchNamespace or watchFilter, or uninstall one";
    Ok((status, format!("{}: {advice}", join_items(findings, "; "))))
}

async fn count_shared_pools(client: &ApiClient, left: &Installation, right: &Installation) -> kube::Result<usize> {
    let namespace = left.shard.namespace.as_ref().or(right.shard.namespace.as_ref());
    let select_shared = |pool| {
        let metadata = Meta::from_json(&pool);
        let is_shared = left.shard.selects_object(&metadata) && right.shard.selects_object(&metadata);
        (is_shared && metadata.is_claimed()).then_some(())
    };
    Ok(client.list(Kind::Pool, namespace.map_or("", String::as_str), select_shared).await?.len())
}
