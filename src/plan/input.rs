//! The read-only input of every sub-planner, and the lookups that several of them share.

use super::{policy::PlanPolicy, report::PlanReport};
use crate::{
    api::{
        binding::Binding,
        diagnostic::Reason,
        names,
        status::{ConditionType, PoolStatus},
        version::KubernetesVersion,
    },
    model::{
        Tags,
        account::EksCluster,
        desired::ResolvedPool,
        nodegroup::{AutoScalingGroup, Nodegroup},
        observed::{NodegroupId, ObservedState, PlanResult},
    },
    util::json,
};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

/// The length of a UUID, which every AWS API accepts as a client token.
const CLIENT_TOKEN_LENGTH: usize = 36;

#[derive(Clone, Copy)]
pub(super) struct PlanInput<'a> {
    pub pool: &'a ResolvedPool,
    /// Whether the object already has a binding.
    pub is_bound: bool,
    pub is_dry_run: bool,
    pub status: &'a PoolStatus,
    pub policy: &'a PlanPolicy,
    pub observed: &'a ObservedState,
    pub now: Timestamp,
    /// The binding, with the changes of the earlier sub-plans.
    pub binding: &'a Binding,
    /// What the earlier sub-plans reported.
    pub report: &'a PlanReport,
    /// Whether an earlier sub-plan has a mutation.
    pub has_mutation: bool,
}

impl<'a> PlanInput<'a> {
    pub fn nodegroup_id(&self) -> NodegroupId {
        self.build_nodegroup_id(self.binding.active_name())
    }

    /// The pool's other name.
    pub fn standby_id(&self) -> NodegroupId {
        self.build_nodegroup_id(self.binding.standby_name())
    }

    pub fn build_nodegroup_id(&self, name: String) -> NodegroupId {
        NodegroupId { cluster: self.binding.location.cluster.clone(), name }
    }

    /// Whether `value` is the one that the binding marks as unapplied under `key`.
    pub fn is_unapplied(&self, key: &str, value: &impl Serialize) -> bool {
        self.binding.unapplied.get(key).is_some_and(|digest| *digest == json::compute_digest(value))
    }

    pub fn require_cluster(&self) -> PlanResult<&'a EksCluster> {
        let location = &self.binding.location;
        let cluster = self.observed.cluster(location.cluster.clone())?.as_ref();
        Ok(cluster.ok_or_else(|| EksCluster::report_not_found(location))?)
    }

    /// The cluster's version, if the cluster accepts nodes of version `desired`: it must be active (CR-1) and not
    /// older than the nodes (UV-5).
    pub fn require_cluster_version(&self, desired: Option<KubernetesVersion>) -> PlanResult<KubernetesVersion> {
        let cluster = self.require_cluster()?;
        let message = match (cluster.version, desired) {
            (Some(actual), Some(desired)) if desired > actual => format!(
                "the pool requests Kubernetes {desired} and EKS cluster {} is at {actual}: upgrade the control plane",
                cluster.name
            ),
            (Some(actual), _) if cluster.is_active() => return Ok(actual),
            _ => format!("EKS cluster {} is {}", cluster.name, cluster.state),
        };
        Err(Reason::WaitingForControlPlane.with_message(message).into())
    }

    /// The Auto Scaling groups of `nodegroup`, each with its name.
    pub fn require_auto_scaling_groups(
        &self,
        nodegroup: &'a Nodegroup,
    ) -> PlanResult<Vec<(&'a str, &'a AutoScalingGroup)>> {
        if nodegroup.auto_scaling_groups.is_empty() {
            let message = format!("EKS lists no Auto Scaling group for node group {}", nodegroup.name);
            return Err(Reason::AwsUnavailable.with_message(message).into());
        }
        let mut groups = Vec::new();
        for name in &nodegroup.auto_scaling_groups {
            let Some(group) = self.observed.auto_scaling_group(name.clone())? else {
                let message = format!(
                    "Auto Scaling group {name} of node group {} was not found in {}",
                    nodegroup.name, self.binding.location.region
                );
                return Err(Reason::AwsUnavailable.with_message(message).into());
            };
            groups.push((name.as_str(), group));
        }
        Ok(groups)
    }

    /// The cluster's node groups other than this pool's. EKS has no batch read, so this costs one call for each.
    pub fn list_other_nodegroups(&self) -> PlanResult<Vec<&'a Nodegroup>> {
        let NodegroupId { cluster, name: own_name } = self.nodegroup_id();
        let mut nodegroups = Vec::new();
        for name in self.observed.nodegroup_names(cluster.clone())?.iter().filter(|name| **name != own_name) {
            nodegroups.extend(self.observed.nodegroup(NodegroupId { cluster: cluster.clone(), name: name.clone() })?);
        }
        Ok(nodegroups)
    }

    /// The management cluster that `tags` name, if it is another one and the pool is not taking over from it.
    pub fn find_foreign_management_cluster<'t>(&self, tags: &'t Tags) -> Option<&'t str> {
        let owner = tags.get(names::MANAGEMENT_CLUSTER_TAG)?;
        let is_foreign =
            owner != self.pool.management_cluster.as_ref()? && Some(owner) != self.pool.take_over_from.as_ref();
        is_foreign.then_some(owner.as_str())
    }

    /// When a condition last changed its status, if it has this reason.
    pub fn find_transition_time(&self, kind: ConditionType, reason: Reason) -> Option<Timestamp> {
        let condition = self.status.find_condition(kind)?;
        (condition.parse_reason() == Some(reason)).then_some(condition.last_transition_time)
    }

    /// The same token for every repeat of `request` by this pool.
    pub fn compute_client_token(&self, request: &impl Serialize) -> String {
        let canonical = json::to_canonical_json(&(&self.pool.uid, request)).to_string();
        json::compute_sha256(canonical.as_bytes())[..CLIENT_TOKEN_LENGTH].to_owned()
    }
}

pub(super) fn add_duration(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.saturating_add(duration).unwrap_or(time)
}
