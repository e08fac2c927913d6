//! The objects of a workload cluster, reduced to the fields that a drain reads.

use super::{
    drain::{NodeDrainRecord, RequestLog},
    nodegroup::Taint,
    scheduling::{Labels, NodeConstraints, NodeSelectorTerms, Requirement, Resources, SharedString},
    workload::ProviderIds,
};
use jiff::Timestamp;
use std::{collections::BTreeMap, sync::Arc};

/// Objects by `<namespace>/<name>`, or by name if they have no namespace.
pub type ObjectMap<T> = BTreeMap<SharedString, T>;

#[derive(Clone, Debug, Default)]
pub struct ClusterSnapshot {
    pub nodes: ObjectMap<Node>,
    pub pods: ObjectMap<Pod>,
    pub budgets: ObjectMap<Budget>,
    pub deployments: ObjectMap<Controller>,
    pub replica_sets: ObjectMap<Controller>,
    pub stateful_sets: ObjectMap<Controller>,
    pub daemon_sets: ObjectMap<DaemonSet>,
    pub volumes: ObjectMap<Volume>,
    pub attachments: ObjectMap<VolumeAttachment>,
}

impl ClusterSnapshot {
    pub fn select_nodes<'a>(&'a self, ids: &'a ProviderIds) -> impl Iterator<Item = &'a Node> + Clone {
        self.nodes.values().filter(|node| ids.contains(&node.provider_id))
    }

    /// Removes the requests whose outcome this snapshot shows.
    pub fn prune_requests(&self, requests: &mut RequestLog) {
        requests.removals.retain(|uid, tracked| {
            let pod = self.pods.get(&tracked.request.pod);
            pod.is_some_and(|pod| pod.uid == *uid && pod.deletion_timestamp.is_none())
        });
        requests.node_patches.retain(|name, tracked| {
            self.nodes.get(name).is_some_and(|node| node.resource_version == tracked.request.resource_version)
        });
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: SharedString,
    pub resource_version: String,
    /// Empty until the kubelet or the cloud controller manager sets it.
    pub provider_id: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub readiness: NodeReadiness,
    pub is_cordoned: bool,
    /// The pool that set the cordon. `None` if ekspool did not set it.
    pub cordoned_by: Option<String>,
    pub record: Option<NodeDrainRecord>,
    /// Also true if the annotation is not a valid record.
    pub has_drain_annotation: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum NodeReadiness {
    Ready,
    #[default]
    NotReady,
    /// The kubelet has stopped reporting.
    Unreachable,
}

impl Node {
    pub fn get_label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(AsRef::as_ref)
    }

    /// A Fargate Node runs only the pod that it was created for.
    pub fn is_schedulable(&self) -> bool {
        self.readiness == NodeReadiness::Ready
            && !self.is_cordoned
            && self.get_label("eks.amazonaws.com/compute-type") != Some("fargate")
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// `<namespace>/<name>`.
    pub key: SharedString,
    pub uid: String,
    pub node_name: Option<SharedString>,
    pub template: Arc<PodTemplate>,
    pub phase: PodPhase,
    pub is_ready: bool,
    pub created_at: Timestamp,
    /// The last transition of the Ready condition, or else `created_at`.
    pub readiness_changed_at: Timestamp,
    /// The end of the grace period.
    pub deletion_timestamp: Option<Timestamp>,
    /// Why the pod is not scheduled, or why a container is not running, such as `CrashLoopBackOff`.
    pub waiting_reason: Option<SharedString>,
    pub claims: Vec<PodClaim>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PodPhase {
    /// Pending, and the scheduler has found no Node for it.
    Unschedulable,
    #[default]
    Pending,
    Running,
    /// Succeeded or Failed.
    Finished,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodClaim {
    /// The PersistentVolumeClaim's `<namespace>/<name>`.
    pub key: String,
    /// The claim is deleted with the pod, so it does not restrict where the next pod runs.
    pub is_ephemeral: bool,
}

/// The fields that the pods of one controller usually have in common. Equal values share one allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodTemplate {
    pub namespace: SharedString,
    pub labels: Labels,
    pub controller: Option<ControllerRef>,
    pub constraints: NodeConstraints,
    /// Includes one unit of the resource `pods`.
    pub requests: Resources,
    pub priority: i32,
    /// `restartPolicy` is not `Always`.
    pub runs_to_completion: bool,
    pub drain_directive: Option<DrainDirective>,
    /// The names of the pod's scheduling constraints that the placement check does not evaluate.
    pub unevaluated_constraints: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DrainDirective {
    /// A mirror pod, or one that is labelled to be skipped.
    Skip,
    /// This label or annotation forbids the eviction.
    Wait(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ControllerRef {
    /// With the API group as a suffix, except for Kubernetes' own kinds: `ReplicaSet`, `Rollout.argoproj.io`.
    pub kind: SharedString,
    /// `<namespace>/<name>`.
    pub key: SharedString,
}

/// A Deployment, ReplicaSet or StatefulSet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Controller {
    /// 0 while it is being deleted.
    pub replicas: i32,
    pub owner: Option<ControllerRef>,
    /// `spec.nodeName` of its pod template, which bypasses the scheduler and a cordon.
    pub fixed_node_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DaemonSet {
    pub constraints: NodeConstraints,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Budget {
    /// `<namespace>/<name>`.
    pub key: SharedString,
    pub namespace: SharedString,
    pub resource_version: String,
    /// `None` selects no pod, and an empty list every pod of the namespace.
    pub selector: Option<Vec<Requirement>>,
    /// `maxUnavailable` is 0, or `minAvailable` is 100%.
    pub forbids_disruption: bool,
    /// `unhealthyPodEvictionPolicy` is `AlwaysAllow`.
    pub always_allows_unready: bool,
    /// The status reflects the current generation.
    pub is_observed: bool,
    pub disruptions_allowed: i32,
    pub current_healthy: i32,
    pub desired_healthy: i32,
    pub expected_pods: i32,
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    /// The `<namespace>/<name>` of the claim that it is bound to.
    pub claim: Option<String>,
    pub required_affinity: NodeSelectorTerms,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeAttachment {
    pub node_name: SharedString,
    /// `None` for an inline volume.
    pub volume_name: Option<String>,
}
