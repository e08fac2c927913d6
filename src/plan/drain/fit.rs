//! Whether one pod can be scheduled on one Node, existing or predicted. These are necessary conditions only.

use super::owners::get_fixed_node_name;
use crate::model::{
    cluster_snapshot::{ClusterSnapshot, Node, Pod, Volume},
    nodegroup::Taint,
    scheduling::{
        CORDON_TAINT, CPU, MEMORY, NODE_NAME_FIELD, NodeConstraints, NodeSelectorTerms, Requirement, is_startup_taint,
    },
    workload::PredictedNodes,
};
use std::{
    collections::{HashMap, HashSet},
    fmt,
};

pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
const GPU: &str = "nvidia.com/gpu";
const MEBIBYTE: i64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Candidate<'a> {
    Current(&'a Node),
    /// The Node as it will be once it has started and is not cordoned.
    InService(&'a Node),
    Predicted {
        nodes: &'a PredictedNodes,
        source: &'a [&'a Node],
    },
}

impl<'a> Candidate<'a> {
    /// For predicted Nodes: whether any value that the label may have meets `requirement`.
    pub fn meets_requirement(self, requirement: &Requirement) -> bool {
        let key = requirement.key.as_str();
        match self {
            Self::Current(node) | Self::InService(node) if key == NODE_NAME_FIELD => {
                requirement.matches_value(Some(&node.name))
            }
            Self::Current(node) | Self::InService(node) => requirement.matches_labels(&node.labels),
            // No selector can contain the name of a Node that does not exist yet.
            Self::Predicted { .. } if key == NODE_NAME_FIELD || key == HOSTNAME_LABEL => {
                requirement.matches_value(Some("<new Node>"))
            }
            Self::Predicted { nodes, source } => {
                if let Some(values) = nodes.labels.get(key).or_else(|| nodes.labels.get(resolve_label_alias(key))) {
                    values.iter().any(|value| requirement.matches_value(Some(value)))
                } else if nodes.removed_label_keys.contains(key) {
                    requirement.matches_value(None)
                } else {
                    source.iter().any(|node| requirement.matches_labels(&node.labels))
                }
            }
        }
    }

    fn find_untolerated_taint(self, is_tolerated: impl Fn(&Taint) -> bool) -> Option<&'a Taint> {
        let is_blocking =
            |taint: &&Taint| !is_startup_taint(taint) && taint.key != CORDON_TAINT && !is_tolerated(taint);
        match self {
            Self::Current(node) => node.taints.iter().find(|taint| !is_tolerated(taint)),
            Self::InService(node) => node.taints.iter().find(is_blocking),
            Self::Predicted { nodes, .. } => nodes.taints.iter().find(is_blocking),
        }
    }

    /// An upper bound for one Node. `None` if it is not known.
    pub fn get_allocatable(self, resource: &str) -> Option<i64> {
        match self {
            Self::Current(node) | Self::InService(node) => Some(node.allocatable.get(resource).copied().unwrap_or(0)),
            Self::Predicted { nodes, .. } if nodes.cpu_millis == 0 => None,
            Self::Predicted { nodes, .. } => match resource {
                CPU => Some(nodes.cpu_millis),
                MEMORY => Some(nodes.memory_mib.saturating_mul(MEBIBYTE)),
                // Time slicing advertises one GPU as several, so only their absence is certain.
                GPU if nodes.gpu_count == 0 => Some(0),
                _ => None,
            },
        }
    }

    /// The first requirement of the first term that is not met, if no term is met.
    fn find_unmet_term(self, terms: &'a NodeSelectorTerms) -> Option<&'a Requirement> {
        let find_unmet = |term: &'a Vec<Requirement>| term.iter().find(|required| !self.meets_requirement(required));
        if terms.iter().any(|term| find_unmet(term).is_none()) { None } else { terms.first().and_then(find_unmet) }
    }

    pub fn check_constraints(
        self,
        constraints: &'a NodeConstraints,
        is_implicitly_tolerated: impl Fn(&Taint) -> bool,
    ) -> Result<(), Mismatch<'a>> {
        if let Some(requirement) = constraints.node_selector.iter().find(|required| !self.meets_requirement(required)) {
            return Err(Mismatch::NodeSelector(requirement));
        }
        if let Some(requirement) = self.find_unmet_term(&constraints.required_affinity) {
            return Err(Mismatch::NodeAffinity(requirement));
        }
        let is_tolerated = |taint: &Taint| constraints.tolerates_taint(taint) || is_implicitly_tolerated(taint);
        self.find_untolerated_taint(is_tolerated).map_or(Ok(()), |taint| Err(Mismatch::Taint(taint)))
    }
}

/// The well-known label that always has the same value as `key`.
fn resolve_label_alias(key: &str) -> &str {
    match key {
        "topology.ebs.csi.aws.com/zone" | "failure-domain.beta.kubernetes.io/zone" => "topology.kubernetes.io/zone",
        "beta.kubernetes.io/arch" => ARCHITECTURE_LABEL,
        "beta.kubernetes.io/os" => "kubernetes.io/os",
        "beta.kubernetes.io/instance-type" => "node.kubernetes.io/instance-type",
        other => other,
    }
}

/// Why a pod cannot be scheduled on a Node.
pub enum Mismatch<'a> {
    NodeName(&'a str),
    NodeSelector(&'a Requirement),
    NodeAffinity(&'a Requirement),
    Taint(&'a Taint),
    Volume { name: &'a str, requirement: &'a Requirement },
    Resource { name: &'a str, requested: i64, allocatable: i64 },
}

impl fmt::Display for Mismatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NodeName(name) => write!(f, "its pod template sets nodeName {name}"),
            Self::NodeSelector(requirement) => write!(f, "its nodeSelector requires {requirement}"),
            Self::NodeAffinity(requirement) => write!(f, "its node affinity requires {requirement}"),
            Self::Taint(Taint { key, value, effect }) => write!(f, "it does not tolerate taint {key}={value}:{effect}"),
            Self::Volume { name, requirement } if requirement.key == HOSTNAME_LABEL => {
                write!(f, "its PersistentVolume {name} is local to {requirement}")
            }
            Self::Volume { name, requirement } => write!(f, "its PersistentVolume {name} requires {requirement}"),
            Self::Resource { name, requested, allocatable } => {
                let [requested, allocatable] = [requested, allocatable].map(|amount| format_amount(name, amount));
                write!(f, "it requests {requested} of {name}, and a node has at most {allocatable}")
            }
        }
    }
}

pub fn format_amount(resource: &str, amount: i64) -> String {
    match resource {
        CPU => format!("{amount}m"),
        MEMORY | "ephemeral-storage" => format!("{}Mi", amount / MEBIBYTE),
        _ => amount.to_string(),
    }
}

pub struct FitChecker<'a> {
    snapshot: &'a ClusterSnapshot,
    /// The name and the volume, by claim.
    volumes: HashMap<&'a str, (&'a str, &'a Volume)>,
    /// A resource that no Node advertises belongs to a scheduler extender.
    node_resources: HashSet<&'a str>,
}

impl<'a> FitChecker<'a> {
    pub fn new(snapshot: &'a ClusterSnapshot) -> Self {
        let volumes = snapshot.volumes.iter();
        let resource_names = snapshot.nodes.values().flat_map(|node| node.allocatable.keys());
        Self {
            snapshot,
            volumes: volumes.filter_map(|(name, volume)| Some((volume.claim.as_deref()?, (&**name, volume)))).collect(),
            node_resources: resource_names.map(AsRef::as_ref).collect(),
        }
    }

    pub fn is_node_resource(&self, name: &str) -> bool {
        self.node_resources.contains(name)
    }

    pub fn check_pod(&self, pod: &'a Pod, candidate: Candidate<'a>) -> Result<(), Mismatch<'a>> {
        if let Some(name) = get_fixed_node_name(self.snapshot, pod) {
            return Err(Mismatch::NodeName(name));
        }
        candidate.check_constraints(&pod.template.constraints, |_| false)?;
        for claim in pod.claims.iter().filter(|claim| !claim.is_ephemeral) {
            if let Some(&(name, volume)) = self.volumes.get(claim.key.as_str())
                && let Some(requirement) = candidate.find_unmet_term(&volume.required_affinity)
            {
                return Err(Mismatch::Volume { name, requirement });
            }
        }
        for (name, &requested) in &pod.template.requests {
            if let Some(allocatable) = candidate.get_allocatable(name)
                && requested > allocatable
                && self.is_node_resource(name)
            {
                return Err(Mismatch::Resource { name, requested, allocatable });
            }
        }
        Ok(())
    }
}
