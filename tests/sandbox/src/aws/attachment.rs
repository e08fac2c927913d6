//! The simulator's interface to a workload cluster: instances to register as Nodes, drains to run, and authentication.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    Scope, Simulator,
    autoscaling::group::{Asg, LaunchConfig, State},
    eks::{
        access_entries::{AccessEntry, KubernetesUser},
        authentication, lifecycle,
        nodegroup::{Issue, Nodegroup, format_nodegroup_key},
    },
    ids::Location,
    table::ReadView,
};

/// The Kubernetes API server behind a cluster's endpoint.
pub struct ApiServer {
    pub url: String,
    pub certificate_pem: String,
    /// Drains that the workload cluster has not started yet.
    pub(super) drain_queue: Vec<DrainRequest>,
}

/// An operation that does not complete before [`ClusterAttachment::finish_drain`] is called.
pub struct DrainRequest {
    pub nodegroup: String,
    pub kind: DrainKind,
}

#[derive(Clone, Copy)]
pub enum DrainKind {
    Update { force: bool, max_unavailable: usize },
    Deletion,
}

pub struct NodegroupSnapshot {
    pub name: String,
    pub capacity_type: &'static str,
    pub labels: BTreeMap<String, String>,
    /// In EKS's format.
    pub taints: Vec<Value>,
    pub desired_size: usize,
    /// The part of `desired_size` that an update has added.
    pub surge: usize,
    /// Oldest first.
    pub instances: Vec<InstanceSnapshot>,
}

pub struct InstanceSnapshot {
    pub id: String,
    pub zone: String,
    pub is_pending: bool,
    /// Whether the instance runs an earlier launch template version than its Auto Scaling group.
    pub is_outdated: bool,
    pub launch_config: Arc<LaunchConfig>,
}

/// One EKS cluster, as its workload cluster sees it. Calls bypass faults, stale reads and the call log.
#[derive(Clone)]
pub struct ClusterAttachment {
    simulator: Simulator,
    scope: Scope,
    pub account: String,
    pub region: String,
    pub cluster_name: String,
}

impl ClusterAttachment {
    pub fn new(simulator: &Simulator, account: &str, region: &str, cluster_name: &str) -> Self {
        Self {
            simulator: simulator.clone(),
            scope: simulator.get_scope(account, region),
            account: account.into(),
            region: region.into(),
            cluster_name: cluster_name.into(),
        }
    }

    /// Makes `DescribeCluster` return `url` and `certificate_pem`, and makes updates and deletions wait for drains.
    pub fn register_api_server(&self, url: &str, certificate_pem: &str) -> Result<()> {
        let name = &self.cluster_name;
        self.scope.with_region(|region, _| {
            ensure!(region.clusters.contains_key(name), "EKS cluster {name} does not exist in {}", self.region);
            ensure!(!region.api_servers.contains_key(name), "EKS cluster {name} already has a workload cluster");
            let server =
                ApiServer { url: url.into(), certificate_pem: certificate_pem.into(), drain_queue: Vec::new() };
            region.api_servers.insert(name.clone(), server);
            Ok(())
        })
    }

    /// Reverts [`Self::register_api_server`], and lets the operations that wait for a drain complete.
    pub fn deregister_api_server(&self) {
        self.scope.with_region(|region, _| region.api_servers.remove(&self.cluster_name));
        for nodegroup in self.list_nodegroups() {
            self.finish_drain(&nodegroup.name, None);
        }
    }

    /// Adds an access entry in `group` for the IAM user of `access_key`.
    pub fn grant_access(&self, access_key: &str, group: &str) {
        let principal_arn = self.simulator.gateway.lock().state.keys.resolve_caller(access_key, &self.region).arn();
        self.scope.with_region(|region, view| {
            if let Some(cluster) = region.clusters.get_mut(&self.cluster_name) {
                let entry = AccessEntry::new(&principal_arn, &[group], view.now);
                cluster.access_entries.insert(principal_arn, entry);
            }
        });
    }

    pub fn create_token(&self, access_key: &str, signed_at: Timestamp) -> String {
        authentication::create_token(access_key, &self.region, &self.cluster_name, signed_at)
    }

    pub fn authenticate(&self, token: &str) -> Result<KubernetesUser> {
        let (name, now) = (&self.cluster_name, Timestamp::now());
        let access_key = authentication::verify_token(token, name, &self.simulator.endpoint(), now)?;
        let state = &mut self.simulator.gateway.lock().state;
        ensure!(!state.keys.is_revoked(&access_key), "access key {access_key} is revoked");
        let caller = state.keys.resolve_caller(&access_key, &self.region);
        let location = Location { account: self.account.clone(), region: self.region.clone() };
        let Some(cluster) = state.get_region(&location, ReadView::consistent(now)).clusters.get(name) else {
            bail!("EKS cluster {name} does not exist");
        };
        ensure!(cluster.supports_access_entries(), "EKS cluster {name} has authentication mode CONFIG_MAP");
        let user = cluster.access_entries.values().find_map(|entry| entry.map_caller(&caller));
        user.with_context(|| format!("EKS cluster {name} has no access entry for {}", caller.arn()))
    }

    pub fn list_nodegroups(&self) -> Vec<NodegroupSnapshot> {
        self.scope.with_region(|region, view| {
            let groups = region.groups.read_after(&self.get_key(""), view).map(|(_, group)| group);
            groups.take_while(|group| group.cluster == self.cluster_name).map(take_snapshot).collect()
        })
    }

    pub fn get_nodegroup(&self, name: &str) -> Option<NodegroupSnapshot> {
        self.scope.with_region(|region, _| region.groups.current(&self.get_key(name)).map(take_snapshot))
    }

    pub fn take_drain_requests(&self) -> Vec<DrainRequest> {
        self.scope.with_region(|region, _| {
            let server = region.api_servers.get_mut(&self.cluster_name);
            server.map(|server| std::mem::take(&mut server.drain_queue)).unwrap_or_default()
        })
    }

    /// Moves the node group's pending instances into service.
    pub fn complete_launches(&self, nodegroup: &str) {
        self.modify_asg(nodegroup, Asg::complete_transitions);
    }

    /// Terminates an instance, and launches another.
    pub fn replace_instance(&self, nodegroup: &str, instance_id: &str) {
        self.modify_asg(nodegroup, |asg| {
            asg.remove_instance(instance_id);
            asg.start_resize();
        });
    }

    /// Terminates an instance, and lowers the update's surge by one. Without a surge, the instance is replaced.
    pub fn remove_surge_instance(&self, nodegroup: &str, instance_id: &str) {
        self.modify_asg(nodegroup, |asg| {
            asg.remove_instance(instance_id);
            asg.reduce_surge(1);
            asg.start_resize();
        });
    }

    /// Lets the node group's operation complete, or fails it with `error_code` and the ids of the resources involved.
    pub fn finish_drain(&self, nodegroup: &str, failure: Option<(&str, Vec<String>)>) {
        let issue = failure.map(|(error_code, resources)| Issue { resources, ..Issue::from_code(error_code) });
        self.scope
            .with_region(|region, view| lifecycle::finish_drain(region, self.get_key(nodegroup), issue, view.now));
    }

    fn modify_asg(&self, nodegroup: &str, modify: impl FnOnce(&mut Asg)) {
        self.scope.with_region(|region, _| {
            if let Some(group) = region.groups.current_mut(&self.get_key(nodegroup)) {
                modify(&mut group.asg);
            }
        });
    }

    fn get_key(&self, nodegroup: &str) -> String {
        format_nodegroup_key(&self.cluster_name, nodegroup)
    }
}

fn take_snapshot(group: &Nodegroup) -> NodegroupSnapshot {
    let asg = &group.asg;
    let instances = asg.instances.iter().map(|instance| InstanceSnapshot {
        id: instance.id.clone(),
        zone: instance.subnet.zone.clone(),
        is_pending: instance.state == State::Pending,
        is_outdated: instance.launch_config.version != asg.launch_config.version,
        launch_config: instance.launch_config.clone(),
    });
    NodegroupSnapshot {
        name: group.name.clone(),
        capacity_type: group.immutable.capacity_type.as_str(),
        labels: group.settings.labels.clone(),
        taints: group.settings.taints.clone(),
        desired_size: asg.size.desired,
        surge: asg.surge,
        instances: instances.collect(),
    }
}
