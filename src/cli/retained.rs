//! Finds the node groups whose pool was deleted without them. They are recognized by the owner tag, which a release keeps.

use super::{
    aws_session::{AwsSession, MAX_CONCURRENT_TASKS, fetch_observed, parse_region},
    connection::is_forbidden,
    object_name::is_valid_namespace,
    output::format_error_chain,
};
use crate::{
    api::{binding::NodegroupLocation, kind::Kind, names, object::Pool},
    k8s::client::{ApiClient, ObjectReader},
    model::{
        nodegroup::{Nodegroup, NodegroupState},
        observed::NodegroupId,
    },
};
use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// The serialized form is an entry of `ekspool status --retained -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RetainedNodegroup {
    pub region: String,
    pub cluster: String,
    pub name: String,
    pub state: String,
    #[serde(rename = "nodes")]
    pub node_count: i32,
    /// `<namespace>/<name>`.
    pub former_pool: String,
}

#[derive(Default)]
pub struct RetainedReport {
    pub nodegroups: Vec<RetainedNodegroup>,
    /// One message for each region or cluster that could not be searched.
    pub errors: Vec<String>,
}

pub struct RetainedSearch<'a> {
    pub client: &'a ApiClient,
    pub aws: &'a AwsSession,
    /// The pools that are known to exist. Their regions are searched too, and their node groups are not read.
    pub pools: &'a [Pool],
    /// The namespace of the former pool. Unset for all namespaces.
    pub namespace: Option<&'a str>,
    /// The EKS cluster. Unset for all clusters.
    pub cluster: Option<&'a str>,
}

impl RetainedSearch<'_> {
    pub async fn run(&self) -> anyhow::Result<RetainedReport> {
        let locations_by_region = self.group_locations_by_region();
        ensure!(!locations_by_region.is_empty(), "no AWS region is configured: set --region");
        let management_cluster = match self.client.read_management_cluster_uid().await {
            Err(error) if is_forbidden(&error) => None,
            result => result.context("cannot read namespace kube-system")?,
        };
        let searches = locations_by_region
            .iter()
            .map(|(region, locations)| self.search_region(region, locations, management_cluster.as_deref()));
        let mut report = RetainedReport::default();
        for region_report in join_all(searches).await {
            let region_report = region_report?;
            report.nodegroups.extend(region_report.nodegroups);
            report.errors.extend(region_report.errors);
        }
        Ok(report)
    }

    fn group_locations_by_region(&self) -> BTreeMap<&str, Vec<&NodegroupLocation>> {
        let mut regions: BTreeMap<_, _> =
            self.aws.default_region.iter().map(|name| (name.as_str(), Vec::new())).collect();
        for binding in self.pools.iter().filter_map(Pool::binding) {
            regions.entry(&binding.location.region).or_default().push(&binding.location);
        }
        regions.retain(|region, _| parse_region(region).is_ok());
        regions
    }

    /// Fails only if the caller has no valid credentials.
    async fn search_region(
        &self,
        region: &str,
        bound_locations: &[&NodegroupLocation],
        management_cluster: Option<&str>,
    ) -> anyhow::Result<RetainedReport> {
        let account = self.aws.get_client(region).await;
        fetch_observed(&account, |observed| observed.caller(())).await?;
        let mut report = RetainedReport::default();
        let mut clusters: BTreeSet<_> = bound_locations.iter().map(|location| location.cluster.clone()).collect();
        match self.cluster {
            Some(cluster) => clusters.extend([cluster.to_owned()]),
            None => match fetch_observed(&account, |observed| observed.cluster_names(())).await {
                Ok(names) => clusters.extend(names),
                Err(error) => report.errors.push(format!("clusters without a pool in {region}: {error}")),
            },
        }
        let bound_nodegroups: HashSet<_> =
            bound_locations.iter().map(|location| (location.cluster.as_str(), location.nodegroup.as_str())).collect();
        let search_cluster = async |cluster: &String| {
            let mut names = fetch_observed(&account, |observed| observed.nodegroup_names(cluster.clone())).await?;
            names.retain(|name| !bound_nodegroups.contains(&(cluster.as_str(), name.as_str())));
            names.sort();
            let checks = stream::iter(names).map(async |name| {
                let id = NodegroupId { cluster: cluster.clone(), name };
                match fetch_observed(&account, |observed| observed.nodegroup(id.clone())).await? {
                    Some(nodegroup) => self.check_nodegroup(region, cluster, nodegroup, management_cluster).await,
                    None => Ok(None),
                }
            });
            checks.buffered(MAX_CONCURRENT_TASKS).try_collect::<Vec<_>>().await
        };
        let results: Vec<_> =
            stream::iter(&clusters).map(search_cluster).buffered(MAX_CONCURRENT_TASKS).collect().await;
        for (cluster, result) in clusters.iter().zip(results) {
            match result {
                Ok(nodegroups) => report.nodegroups.extend(nodegroups.into_iter().flatten()),
                Err(error) => {
                    report.errors.push(format!("cluster {cluster} in {region}: {}", format_error_chain(&error)))
                }
            }
        }
        Ok(report)
    }

    async fn check_nodegroup(
        &self,
        region: &str,
        cluster: &str,
        nodegroup: Nodegroup,
        management_cluster: Option<&str>,
    ) -> anyhow::Result<Option<RetainedNodegroup>> {
        let Some((namespace, name)) = nodegroup.owner().and_then(|owner| owner.split_once('/')) else {
            return Ok(None);
        };
        let is_in_scope = is_valid_namespace(namespace) && self.namespace.is_none_or(|selected| selected == namespace);
        // A release that could not reach AWS leaves this tag. With another value, the pool may exist elsewhere.
        let is_foreign = nodegroup
            .tags
            .get(names::MANAGEMENT_CLUSTER_TAG)
            .is_some_and(|uid| Some(uid.as_str()) != management_cluster);
        if !is_in_scope || is_foreign || nodegroup.state == NodegroupState::Deleting {
            return Ok(None);
        }
        let key = Kind::Pool.key(namespace, name);
        let pool = self.client.get::<Pool>(&key).await.with_context(|| format!("cannot read pool {key}"))?;
        if pool.is_some_and(|pool| names_nodegroup(&pool, region, cluster, &nodegroup.name)) {
            return Ok(None);
        }
        Ok(Some(RetainedNodegroup {
            region: region.to_owned(),
            cluster: cluster.to_owned(),
            state: nodegroup.state.to_string(),
            node_count: nodegroup.settings.sizes.desired,
            former_pool: key.to_string(),
            name: nodegroup.name,
        }))
    }
}

/// A pool can have been created again under the same name, for another node group.
fn names_nodegroup(pool: &Pool, region: &str, cluster: &str, nodegroup: &str) -> bool {
    let location = pool.binding().map(|binding| &binding.location);
    let first_name = location.map_or_else(|| pool.nodegroup_name(), |location| location.nodegroup.clone());
    let has_name = nodegroup == first_name || nodegroup == names::derive_second_nodegroup_name(&first_name);
    has_name && location.is_none_or(|location| location.region == region && location.cluster == cluster)
}
