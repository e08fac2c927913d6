//! Pods and pod templates.

use super::common::{
    Condition, Interner, Metadata, NodeSelector, StringMap, convert_match_labels, find_condition, impl_api_object,
    parse_effect,
};
use crate::model::{
    cluster_snapshot::{self as view, DrainDirective, PodClaim, PodPhase, PodTemplate},
    scheduling::{self, NodeConstraints, PODS, Resources, SharedString, add_resources},
};
use serde::{Deserialize, de::IgnoredAny};

const DRAIN_LABEL: &str = "cluster.x-k8s.io/drain";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: Metadata,
    spec: PodSpec,
    status: PodStatus,
}

impl_api_object!(Pod, "/api/v1", "pods", pods: view::Pod);

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    node_name: Option<String>,
    node_selector: StringMap,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    priority: i32,
    restart_policy: Option<String>,
    scheduler_name: Option<String>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    overhead: StringMap,
    resources: ResourceRequirements,
    resource_claims: Vec<IgnoredAny>,
    topology_spread_constraints: Vec<SpreadConstraint>,
    volumes: Vec<PodVolume>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: Required<NodeSelector>,
    pod_affinity: Required<Vec<IgnoredAny>>,
    pod_anti_affinity: Required<Vec<IgnoredAny>>,
}

#[derive(Clone, Default, Deserialize)]
struct Required<T> {
    #[serde(default, rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: T,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    resources: ResourceRequirements,
    restart_policy: Option<String>,
    ports: Vec<ContainerPort>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ResourceRequirements {
    requests: StringMap,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    host_port: i32,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SpreadConstraint {
    when_unsatisfiable: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodVolume {
    name: String,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: ContainerState,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: WaitingState,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct WaitingState {
    reason: Option<String>,
}

impl Pod {
    fn into_view(self, key: SharedString, interner: &mut Interner) -> view::Pod {
        let Self { metadata, spec, status } = self;
        let scheduling_failure = find_condition(&status.conditions, "PodScheduled")
            .filter(|condition| condition.status == "False")
            .map(|condition| condition.reason.as_str());
        let phase = match status.phase.as_str() {
            "Succeeded" | "Failed" => PodPhase::Finished,
            "Pending" if scheduling_failure == Some("Unschedulable") => PodPhase::Unschedulable,
            "Pending" => PodPhase::Pending,
            _ => PodPhase::Running,
        };
        let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        let waiting_reason =
            scheduling_failure.or_else(|| containers.find_map(|container| container.state.waiting.reason.as_deref()));
        let ready_condition = find_condition(&status.conditions, "Ready");
        let created_at = metadata.creation_timestamp.unwrap_or_default();
        let convert_claim = |volume: &PodVolume| {
            let name = match (&volume.persistent_volume_claim, volume.ephemeral) {
                (Some(source), _) => source.claim_name.clone(),
                (None, Some(_)) => format!("{}-{}", metadata.name, volume.name),
                (None, None) => return None,
            };
            Some(PodClaim { key: format!("{}/{name}", metadata.namespace), is_ephemeral: volume.ephemeral.is_some() })
        };
        let claims = spec.volumes.iter().filter_map(convert_claim).collect();
        let node_name = spec.get_node_name().map(|name| interner.intern_string(name));
        let template = PodTemplate {
            namespace: interner.intern_string(&metadata.namespace),
            labels: interner.intern_labels(&metadata.labels),
            controller: metadata.find_controller(interner),
            requests: spec.compute_requests(interner),
            priority: spec.priority,
            runs_to_completion: spec.restart_policy.as_ref().is_some_and(|policy| policy != "Always"),
            drain_directive: find_drain_directive(&metadata),
            unevaluated_constraints: spec.list_unevaluated_constraints(),
            constraints: spec.into_constraints(),
        };
        view::Pod {
            key,
            uid: metadata.uid,
            node_name,
            template: interner.intern_template(template),
            phase,
            is_ready: ready_condition.is_some_and(|condition| condition.status == "True"),
            created_at,
            readiness_changed_at: ready_condition.and_then(|ready| ready.last_transition_time).unwrap_or(created_at),
            deletion_timestamp: metadata.deletion_timestamp,
            waiting_reason: waiting_reason.map(|reason| interner.intern_string(reason)),
            claims,
        }
    }
}

fn find_drain_directive(metadata: &Metadata) -> Option<DrainDirective> {
    let (annotations, label) = (&metadata.annotations, metadata.labels.get(DRAIN_LABEL).map(String::as_str));
    if annotations.mirror.is_some() || label == Some("skip") {
        Some(DrainDirective::Skip)
    } else if label == Some("wait-completed") {
        Some(DrainDirective::Wait("label cluster.x-k8s.io/drain=wait-completed"))
    } else if annotations.do_not_disrupt.as_ref().is_some_and(|value| value != "false") {
        Some(DrainDirective::Wait("annotation karpenter.sh/do-not-disrupt"))
    } else if annotations.safe_to_evict.as_deref() == Some("false") {
        Some(DrainDirective::Wait("annotation cluster-autoscaler.kubernetes.io/safe-to-evict=false"))
    } else {
        None
    }
}

impl PodSpec {
    pub fn get_node_name(&self) -> Option<&str> {
        self.node_name.as_deref().filter(|name| !name.is_empty())
    }

    pub fn into_constraints(self) -> NodeConstraints {
        let convert_toleration = |toleration: Toleration| scheduling::Toleration {
            key: toleration.key,
            // A numeric comparison is taken to tolerate every value.
            value: matches!(toleration.operator.as_str(), "" | "Equal").then_some(toleration.value),
            effect: parse_effect(&toleration.effect),
        };
        NodeConstraints {
            node_selector: convert_match_labels(self.node_selector).collect(),
            required_affinity: self.affinity.node_affinity.required.into_terms(),
            tolerations: self.tolerations.into_iter().map(convert_toleration).collect(),
        }
    }

    /// The scheduler's formula. An init container runs beside the sidecars that precede it.
    fn compute_requests(&self, interner: &mut Interner) -> Resources {
        fn raise_to(total: &mut Resources, minimum: Resources) {
            for (name, amount) in minimum {
                let current = total.entry(name).or_default();
                *current = amount.max(*current);
            }
        }
        let (mut total, mut init_peak) = (Resources::new(), Resources::new());
        for container in &self.init_containers {
            let mut requests = interner.parse_resources(&container.resources.requests);
            if container.restart_policy.as_deref() == Some("Always") {
                add_resources(&mut total, &requests);
            } else {
                add_resources(&mut requests, &total);
                raise_to(&mut init_peak, requests);
            }
        }
        for container in &self.containers {
            add_resources(&mut total, &interner.parse_resources(&container.resources.requests));
        }
        raise_to(&mut total, init_peak);
        total.extend(interner.parse_resources(&self.resources.requests));
        add_resources(&mut total, &interner.parse_resources(&self.overhead));
        total.insert(interner.intern_string(PODS), 1);
        total
    }

    fn list_unevaluated_constraints(&self) -> Vec<&'static str> {
        let is_required = |constraint: &SpreadConstraint| constraint.when_unsatisfiable == "DoNotSchedule";
        let mut ports = self.containers.iter().flat_map(|container| &container.ports);
        let constraints = [
            ("required pod affinity", !self.affinity.pod_affinity.required.is_empty()),
            ("required pod anti-affinity", !self.affinity.pod_anti_affinity.required.is_empty()),
            ("topology spread", self.topology_spread_constraints.iter().any(is_required)),
            ("hostPort", ports.any(|port| port.host_port != 0)),
            ("dynamic resource allocation", !self.resource_claims.is_empty()),
            ("a custom scheduler", self.scheduler_name.as_ref().is_some_and(|name| name != "default-scheduler")),
        ];
        constraints.into_iter().filter_map(|(name, is_present)| is_present.then_some(name)).collect()
    }
}
