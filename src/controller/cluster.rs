//! Reconciles a terminating Cluster: reports each ekspool node group that prevents EKS from deleting the cluster.

use super::context::Context;
use crate::{
    api::{
        binding::NodegroupLocation,
        event::{Event, EventType, Transition},
        kind::{Kind, ObjectKey},
        object::Pool,
    },
    aws::{AccountClient, Freshness, Priority},
    k8s::client::ObjectReader,
    model::{
        nodegroup::NodegroupState,
        observed::{NodegroupId, Query, QueryResult},
    },
    resolve::{identity, parents::Parents},
    runtime::{QueuePriority, ReconcileResult, Requeue},
};

pub async fn reconcile(context: &Context, key: &ObjectKey) -> kube::Result<ReconcileResult> {
    let objects = context.cache.reader_for(key);
    let parents = Parents::resolve_from_owner(key, None, Some(&key.name), &objects).await?;
    let Some(cluster) = parents.cluster.as_ref().filter(|cluster| cluster.is_deleting && !cluster.paused) else {
        return Ok(Requeue::Never.into());
    };
    let Ok(location) = parents.resolve_location(String::new()) else { return Ok(Requeue::Never.into()) };
    let Ok(access) = identity::resolve_access(&key.namespace, &location, &objects, &context.config.access).await?
    else {
        return Ok(Requeue::Never.into());
    };
    let account = context.aws.get_account_client(&access, Priority::default()).await;
    for (name, pool_key) in list_owned_nodegroups(&account, &location.cluster).await {
        let pool = objects.get::<Pool>(&pool_key).await?;
        if let Some(steps) = format_removal_steps(pool.as_deref(), &location, &name) {
            let message = format!(
                "node group {name} prevents EKS from deleting cluster {}; to remove it: {steps}",
                location.cluster
            );
            let event = Event::new(EventType::Warning, Transition::BlockedByNodegroup, message);
            context.recorder.publish(key, &cluster.uid, [event]).await;
        }
    }
    Ok(Requeue::After(context.config.resync, QueuePriority::Resync).into())
}

/// Returns the name and the owner of each node group that has the owner tag and is not being deleted.
///
/// Whatever cannot be read is omitted until the next resync.
async fn list_owned_nodegroups(account: &AccountClient, cluster_name: &str) -> Vec<(String, ObjectKey)> {
    let read = async |query| account.read(&query, Freshness::Now).await.map(|read| read.result);
    let Ok(QueryResult::NodegroupNames(names)) = read(Query::NodegroupNames(cluster_name.to_owned())).await else {
        return Vec::new();
    };
    let mut owned = Vec::new();
    for name in names.iter() {
        let id = NodegroupId { cluster: cluster_name.to_owned(), name: name.clone() };
        if let Ok(QueryResult::Nodegroup(nodegroup)) = read(Query::Nodegroup(id)).await
            && let Some(nodegroup) = nodegroup.as_ref()
            && nodegroup.state != NodegroupState::Deleting
            && let Some((namespace, pool_name)) = nodegroup.owner().and_then(|owner| owner.split_once('/'))
        {
            owned.push((name.clone(), Kind::Pool.key(namespace, pool_name)));
        }
    }
    owned
}

/// `None` if the Cluster's deletion removes the node group without the user's help.
fn format_removal_steps(pool: Option<&Pool>, location: &NodegroupLocation, nodegroup_name: &str) -> Option<String> {
    let NodegroupLocation { region, cluster, .. } = location;
    let aws_command = format!(
        "aws eks delete-nodegroup --region {region} --cluster-name {cluster} --nodegroup-name {nodegroup_name}"
    );
    let Some(Pool { key, spec, .. }) = pool else { return Some(aws_command) };
    if spec.is_retained() {
        Some(format!("delete pool {key}, then {aws_command}"))
    } else if spec.is_standalone() {
        Some(format!("kubectl delete awsmanagedmachinepool -n {} {}", key.namespace, key.name))
    } else {
        None
    }
}
