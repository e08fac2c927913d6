//! The Node that an instance registers.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use crate::aws::{ARM64, InstanceSnapshot, InstanceType, NodegroupSnapshot};

pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";

/// The part of a Node that the simulation keeps up to date.
#[derive(Clone, PartialEq)]
pub struct NodeState {
    pub nodegroup_labels: BTreeMap<String, String>,
    /// The node group's taints, and those that the node lifecycle controller would add.
    pub taints: Vec<Taint>,
    pub is_ready: bool,
}

impl NodeState {
    pub fn new(nodegroup: &NodegroupSnapshot, is_ready: bool, is_cordoned: bool) -> Self {
        let mut taints: Vec<_> = nodegroup.taints.iter().map(convert_taint).collect();
        for (applies, key) in
            [(!is_ready, "node.kubernetes.io/not-ready"), (is_cordoned, "node.kubernetes.io/unschedulable")]
        {
            if applies {
                taints.push(Taint { key: key.into(), effect: "NoSchedule".into(), ..Taint::default() });
            }
        }
        Self { nodegroup_labels: nodegroup.labels.clone(), taints, is_ready }
    }

    pub fn build_conditions(&self) -> Value {
        let (status, reason) = if self.is_ready { ("True", "KubeletReady") } else { ("False", "KubeletNotReady") };
        let now = Time(Timestamp::now());
        json!([{"type": "Ready", "status": status, "reason": reason, "lastHeartbeatTime": now, "lastTransitionTime": now}])
    }
}

/// EC2's resource-based host name.
pub fn format_node_name(instance_id: &str, region: &str) -> String {
    match region {
        "us-east-1" => format!("{instance_id}.ec2.internal"),
        region => format!("{instance_id}.{region}.compute.internal"),
    }
}

pub fn build_node(
    nodegroup: &NodegroupSnapshot,
    instance: &InstanceSnapshot,
    region: &str,
    state: &NodeState,
) -> Result<Node> {
    let (config, name) = (&instance.launch_config, format_node_name(&instance.id, region));
    let instance_type = InstanceType::parse(&config.instance_type)
        .with_context(|| format!("instance {} has unknown instance type {}", instance.id, config.instance_type))?;
    let architecture = if instance_type.architecture == ARM64 { "arm64" } else { "amd64" };
    let operating_system = if config.is_windows { "windows" } else { "linux" };
    let mut labels = json!({
        ARCHITECTURE_LABEL: architecture,
        "kubernetes.io/os": operating_system,
        "kubernetes.io/hostname": name,
        "beta.kubernetes.io/arch": architecture,
        "beta.kubernetes.io/os": operating_system,
        "beta.kubernetes.io/instance-type": config.instance_type,
        "node.kubernetes.io/instance-type": config.instance_type,
        "topology.kubernetes.io/region": region,
        "topology.kubernetes.io/zone": instance.zone,
        "topology.ebs.csi.aws.com/zone": instance.zone,
        "eks.amazonaws.com/capacityType": nodegroup.capacity_type,
        "eks.amazonaws.com/nodegroup": nodegroup.name,
        "eks.amazonaws.com/nodegroup-image": config.image_id,
    });
    if let Some((template_id, version)) = &config.source_template {
        labels["eks.amazonaws.com/sourceLaunchTemplateId"] = json!(template_id);
        labels["eks.amazonaws.com/sourceLaunchTemplateVersion"] = json!(version.to_string());
    }
    for (key, value) in &state.nodegroup_labels {
        labels[key] = json!(value);
    }
    let (capacity, allocatable) = build_resources(&instance_type);
    Ok(serde_json::from_value(json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": format!("aws:///{}/{}", instance.zone, instance.id), "taints": state.taints},
        "status": {
            "capacity": capacity,
            "allocatable": allocatable,
            "conditions": state.build_conditions(),
            "nodeInfo": {
                "architecture": architecture,
                "operatingSystem": operating_system,
                "kubeletVersion": format!("v{}.0-eks", config.kubernetes_version),
            },
        },
    }))?)
}

/// The capacity, and what is allocatable after the reservations of the EKS-optimized AMIs.
fn build_resources(instance_type: &InstanceType) -> (Value, Value) {
    let InstanceType { vcpus, memory_mib, gpus, .. } = *instance_type;
    let max_pods = instance_type.get_max_pods();
    let mut capacity = json!({
        "cpu": vcpus.to_string(),
        "memory": format!("{memory_mib}Mi"),
        "ephemeral-storage": "20Gi",
        "pods": max_pods.to_string(),
    });
    if gpus > 0 {
        capacity["nvidia.com/gpu"] = json!(gpus.to_string());
    }
    // 6% of the first core, 1% of the second, 0.5% of the next two, and 0.25% of the others.
    let reserved_millicores = match vcpus {
        ..=1 => 60,
        2..=4 => 70 + (vcpus - 2) * 5,
        _ => 80 + (vcpus - 4) * 5 / 2,
    };
    let (kube_reserved_mib, eviction_threshold_mib) = (255 + 11 * max_pods, 100);
    let mut allocatable = capacity.clone();
    allocatable["cpu"] = json!(format!("{}m", vcpus * 1000 - reserved_millicores));
    allocatable["memory"] =
        json!(format!("{}Mi", memory_mib.saturating_sub(kube_reserved_mib + eviction_threshold_mib)));
    (capacity, allocatable)
}

fn convert_taint(eks_taint: &Value) -> Taint {
    let effect = match eks_taint["effect"].as_str() {
        Some("NO_EXECUTE") => "NoExecute",
        Some("PREFER_NO_SCHEDULE") => "PreferNoSchedule",
        _ => "NoSchedule",
    };
    Taint {
        key: eks_taint["key"].as_str().unwrap_or_default().into(),
        value: eks_taint["value"].as_str().map(String::from),
        effect: effect.into(),
        time_added: None,
    }
}
