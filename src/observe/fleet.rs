//! Answers the planner's queries about the other pools.

use crate::{
    api::{
        binding::{Binding, NodegroupLocation, ReplacementTarget},
        kind::Kind,
        object::Pool,
        status::{UpdateRecord, UpdateState},
    },
    k8s::client::ObjectReader,
    model::{
        desired::ResolvedPool,
        nodegroup::TemplateVersionId,
        observed::{CanaryStatus, Query, QueryResult},
    },
    resolve::{self, AccessSettings, identity, parents::Parents},
    util::json::get_non_empty,
};
use std::sync::Arc;

/// Returns `None` for a query that is not about other pools.
pub async fn answer_query(
    query: &Query,
    resolved: &ResolvedPool,
    objects: &impl ObjectReader,
    settings: &AccessSettings,
) -> kube::Result<Option<QueryResult>> {
    let is_other = |pool: &Pool| pool.key != resolved.key;
    let own = &resolved.binding;
    let is_in_cluster = |pool: &Pool| {
        pool.binding()
            .is_some_and(|other| other.location.is_same_cluster(&own.location) && other.account == own.account)
    };
    Ok(Some(match query {
        Query::PoolExists(owner) => {
            let (namespace, name) = owner.split_once('/').unwrap_or_default();
            let exists = !namespace.is_empty() && objects.view(&Kind::Pool.key(namespace, name)).await?.is_some();
            QueryResult::PoolExists(exists.into())
        }
        Query::ConflictingPool(account) => {
            let pool = find_pool_for_same_nodegroup(resolved, account, objects, settings, Pool::is_takeover).await?;
            QueryResult::ConflictingPool(pool.into())
        }
        Query::WaitingAdopter(account) => {
            let is_adopter = |pool: &Pool| {
                let is_live = pool.meta.is_claimed() && !pool.meta.is_deleting();
                is_live && pool.spec.adopt == Some(true) && pool.binding().is_none()
            };
            let pool = find_pool_for_same_nodegroup(resolved, account, objects, settings, is_adopter).await?;
            QueryResult::WaitingAdopter(pool.into())
        }
        Query::RoleUser(role) => {
            let names_role = |pool: &Pool| is_other(pool) && get_non_empty(&pool.spec.role_name) == Some(role);
            let users = objects.list_pools_of_all_shards(names_role).await?;
            QueryResult::RoleUser(users.iter().map(|pool| pool.key.to_string()).min().into())
        }
        Query::RunningRolloutCount(()) => {
            let is_counted = |pool: &Pool| pool.is_changing_nodes() && is_other(pool) && is_in_cluster(pool);
            QueryResult::RunningRolloutCount(objects.list_pools(is_counted).await?.len().into())
        }
        Query::CanaryStatus(version) => {
            let shares_template =
                |pool: &Pool| pool.status.launch_template_id.as_ref() == Some(&version.id) && is_other(pool);
            QueryResult::CanaryStatus(
                compute_canary_status(&objects.list_pools(shares_template).await?, version).into(),
            )
        }
        Query::TerminatingProviderIds(()) => {
            let is_terminating =
                |pool: &Pool| pool.meta.is_deleting() && !pool.spec.is_retained() && is_in_cluster(pool);
            let pools = objects.list_pools_of_all_shards(is_terminating).await?;
            let ids = pools.iter().flat_map(|pool| pool.spec.provider_id_list.iter().cloned());
            QueryResult::TerminatingProviderIds(Arc::new(ids.collect()))
        }
        _ => return Ok(None),
    }))
}

/// Another pool that satisfies `predicate`, names the same node group, and is allowed to reach it.
async fn find_pool_for_same_nodegroup(
    resolved: &ResolvedPool,
    account: &str,
    objects: &impl ObjectReader,
    settings: &AccessSettings,
    predicate: impl Fn(&Pool) -> bool + Send + Sync,
) -> kube::Result<Option<String>> {
    let own_location = &resolved.binding.location;
    let is_candidate =
        |pool: &Pool| pool.key != resolved.key && predicate(pool) && pool.nodegroup_name() == own_location.nodegroup;
    let mut candidates = objects.list_pools_of_all_shards(is_candidate).await?;
    candidates.sort_by(|left, right| left.key.cmp(&right.key));
    for pool in candidates {
        let Some(location) = locate_pool(&pool, objects, settings).await? else { continue };
        if location.is_same_cluster(own_location)
            && identity::may_reach_account(&pool.key.namespace, &location, account, objects, settings).await?
        {
            return Ok(Some(pool.key.to_string()));
        }
    }
    Ok(None)
}

/// A pool that was applied a moment ago may have no owner reference yet, so its MachinePool is not required.
async fn locate_pool(
    pool: &Pool,
    objects: &impl ObjectReader,
    settings: &AccessSettings,
) -> kube::Result<Option<NodegroupLocation>> {
    let mut parents = Parents::resolve_for_pool(pool, objects).await?;
    if pool.spec.is_standalone() {
        return Ok(resolve::resolve_location(pool, &parents, settings).ok());
    }
    if parents.cluster_name.is_none() {
        // Cluster API's tools give a pool and its MachinePool the same name.
        let key = pool.key.sibling(Kind::MachinePool, &pool.key.name);
        let owner = objects.get(&key).await?.map(|owner| (key, owner));
        parents = Parents::resolve_from_owner(&pool.key, owner, None, objects).await?;
    }
    Ok(parents.resolve_location(pool.nodegroup_name()).ok())
}

fn compute_canary_status(pools: &[Arc<Pool>], version: &TemplateVersionId) -> CanaryStatus {
    let targets_version = |rollout: &UpdateRecord| rollout.template_version == Some(version.version);
    let find_pool = |predicate: fn(&UpdateRecord) -> bool| {
        let has_rollout = |pool: &&Arc<Pool>| {
            pool.status.update.as_ref().is_some_and(|rollout| targets_version(rollout) && predicate(rollout))
        };
        pools.iter().filter(has_rollout).map(|pool| pool.key.to_string()).min()
    };
    let has_nodes_on_version = |pool: &Arc<Pool>| {
        let status = &pool.status;
        // EKS may report the version as soon as a rollout to it starts.
        let runs_version = status.template_version() == Some(version.version)
            && !status.running_rollout().is_some_and(targets_version);
        status.ready && runs_version && status.replicas > Some(0)
    };
    let find_replacing_pool = |select: fn(&Binding) -> Option<&ReplacementTarget>| {
        let has_target = |pool: &&Arc<Pool>| {
            pool.binding().and_then(select).is_some_and(|target| target.template_version == Some(version.version))
        };
        pools.iter().filter(has_target).map(|pool| pool.key.to_string()).min()
    };
    CanaryStatus {
        is_proven: pools.iter().any(has_nodes_on_version),
        rolling_pool: find_pool(|rollout| rollout.state.is_open())
            .or_else(|| find_replacing_pool(|binding| Some(&binding.replacement.as_ref()?.target))),
        failed_pool: find_pool(|rollout| {
            rollout.state == UpdateState::Failed
                && rollout.errors.iter().any(|error| error.code == "NodeCreationFailure")
        })
        .or_else(|| find_replacing_pool(|binding| Some(&binding.failed_replacement.as_ref()?.target))),
    }
}
