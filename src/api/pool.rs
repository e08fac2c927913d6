//! The spec of an AWSManagedMachinePool. The doc comments are the text of `kubectl explain`.

use super::launch_template::{LaunchTemplateSpec, MarketType};
use super::replacement::{BlueGreenSpec, DrainSpec, ReplacementPolicy};
use super::warm_pool::WarmPoolConfig;
use crate::util::json::get_non_empty;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The desired state of an EKS managed node group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolSpec {
    /// Name of the node group in EKS. Defaults to <namespace>_<name>.
    pub eks_nodegroup_name: Option<String>,
    /// Name of the EKS cluster. Setting it makes the pool standalone, which means that it needs no Cluster API objects.
    pub eks_cluster_name: Option<String>,
    /// AWS region of the EKS cluster. Standalone pools only. Defaults to the operator's region.
    pub region: Option<String>,
    /// Kubernetes version, such as "1.34". Standalone pools only. When unset, the node group is created at the
    /// cluster's version and is not upgraded.
    pub version: Option<String>,
    /// The EC2 launch template. With `id`, the node group uses your existing template, which ekspool never modifies.
    /// Without `id`, ekspool creates a managed template from these fields. When absent, the node group has no launch
    /// template.
    pub aws_launch_template: Option<Box<LaunchTemplateSpec>>,
    /// The type of EKS-optimized AMI. Defaults to AL2023 for the instance type's architecture.
    pub ami_type: Option<AmiType>,
    /// Pins the release of the EKS-optimized AMI, such as 1.34.2-20260101. Cannot be used with a custom AMI.
    #[schemars(length(min = 2))]
    pub ami_version: Option<String>,
    /// The EC2 instance type. Cannot be set together with instanceTypes, or if the launch template sets an instance
    /// type.
    pub instance_type: Option<String>,
    /// A list of EC2 instance types, recommended for Spot capacity. Cannot be set together with instanceType, or if the
    /// launch template sets an instance type.
    #[schemars(length(max = 20))]
    pub instance_types: Vec<String>,
    /// The EC2 purchase option. Defaults to onDemand.
    pub capacity_type: Option<CapacityType>,
    /// Root volume size in GiB. Only for a node group without a launch template.
    pub disk_size: Option<i32>,
    /// The size of the node group. A limit that is unset is adjusted to include the desired size.
    pub scaling: Option<Scaling>,
    /// IDs of the subnets for the nodes. Defaults to the cluster's private subnets.
    #[serde(rename = "subnetIDs")]
    pub subnet_ids: Vec<String>,
    /// Selects the cluster's subnets in these Availability Zones. Ignored if subnetIDs is set. Defaults to the
    /// MachinePool's failureDomains.
    pub availability_zones: Vec<String>,
    /// Which subnets in availabilityZones to use. Defaults to all, or to private for a standalone pool.
    pub availability_zone_subnet_type: Option<SubnetType>,
    /// SSH access to the nodes. Only for a node group without a launch template.
    pub remote_access: Option<RemoteAccess>,
    /// Kubernetes labels applied to every node.
    pub labels: BTreeMap<String, String>,
    /// Kubernetes taints applied to every node.
    pub taints: Vec<Taint>,
    /// AWS tags for the node group, its Auto Scaling group, and the launch template and IAM role that ekspool manages.
    /// At most 45, or 44 with a managed template, including the control plane's additionalTags.
    pub additional_tags: BTreeMap<String, String>,
    /// How many nodes EKS replaces at a time during a rollout. Defaults to one.
    pub update_config: Option<UpdateConfig>,
    /// EKS's automatic repair of unhealthy nodes. Disabled by default.
    pub node_repair_config: Option<RepairConfig>,
    /// A pool of initialized instances for faster scale-out. Cannot be used with a custom AMI. Removing the field
    /// removes the warm pool. If it was never set, an existing warm pool is not modified.
    pub warm_pool_config: Option<WarmPoolConfig>,
    /// Controls when and how nodes are replaced.
    pub rollout: Option<RolloutSpec>,
    /// How nodes are drained in a replacement, a rollback and a deletion.
    pub drain: Option<Box<DrainSpec>>,
    /// Lifecycle hooks for the node group's Auto Scaling group. The hooks that EKS adds are not modified.
    pub lifecycle_hooks: Vec<LifecycleHook>,
    /// Name of the nodes' IAM role. Defaults to CAPA's node role, or to a dedicated role if the operator runs with
    /// --create-roles.
    pub role_name: Option<String>,
    /// IAM path of the role. Only for a role that ekspool creates.
    pub role_path: Option<String>,
    /// ARN of the role's permissions boundary. Only for a role that ekspool manages.
    pub role_permissions_boundary: Option<String>,
    /// ARNs of additional policies to attach to the role. Only for a role that ekspool manages, and requires
    /// --allow-additional-policies.
    pub role_additional_policies: Vec<String>,
    /// Adopt an existing node group with this name, unless another pool or management cluster owns it.
    pub adopt: Option<bool>,
    /// What happens when the pool is deleted. Delete (the default) deletes the node group. Retain keeps the node group,
    /// its launch template and its role.
    pub deletion_policy: Option<DeletionPolicy>,
    /// Reject requests to delete this pool. If it is deleted anyway, for example with its namespace, the node group is
    /// kept as with deletionPolicy Retain.
    pub deletion_protection: Option<bool>,
    /// Provider IDs of the node group's instances, sorted. Set by the operator.
    #[serde(rename = "providerIDList")]
    pub provider_id_list: Vec<String>,
}

impl PoolSpec {
    pub fn is_standalone(&self) -> bool {
        get_non_empty(&self.eks_cluster_name).is_some()
    }

    pub fn byo_template_id(&self) -> Option<&str> {
        self.aws_launch_template.as_ref().and_then(|template| get_non_empty(&template.id))
    }

    pub fn replacement_policy(&self) -> ReplacementPolicy {
        self.rollout.as_ref().and_then(|rollout| rollout.replacement_policy).unwrap_or_default()
    }

    pub fn is_retained(&self) -> bool {
        self.deletion_policy == Some(DeletionPolicy::Retain)
    }

    /// `instanceTypes`, or else `instanceType` as a list of one.
    pub fn all_instance_types(&self) -> Vec<String> {
        match get_non_empty(&self.instance_type) {
            Some(single) if self.instance_types.is_empty() => vec![single.to_owned()],
            _ => self.instance_types.clone(),
        }
    }

    /// `capacityType`, unless the template's market options select Spot or a capacity block.
    pub fn effective_capacity_type(&self) -> CapacityType {
        let from_market = self.aws_launch_template.as_ref().and_then(|template| template.market_capacity_type());
        from_market.filter(|market| *market != CapacityType::OnDemand).or(self.capacity_type).unwrap_or_default()
    }
}

impl LaunchTemplateSpec {
    pub fn market_capacity_type(&self) -> Option<CapacityType> {
        match self.market_type {
            Some(MarketType::OnDemand) => Some(CapacityType::OnDemand),
            Some(MarketType::Spot) => Some(CapacityType::Spot),
            Some(MarketType::CapacityBlock) => Some(CapacityType::CapacityBlock),
            None => self.spot_market_options.as_ref().map(|_| CapacityType::Spot),
        }
    }
}

macro_rules! ami_types {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        pub enum AmiType {
            $(#[serde(rename = $name)] #[strum(serialize = $name)] $variant,)*
        }
    };
}

ami_types! {
    Al2023X86 = "AL2023_x86_64_STANDARD",
    Al2023Arm = "AL2023_ARM_64_STANDARD",
    Al2023X86Neuron = "AL2023_x86_64_NEURON",
    Al2023X86Nvidia = "AL2023_x86_64_NVIDIA",
    Al2023ArmNvidia = "AL2023_ARM_64_NVIDIA",
    Al2X86 = "AL2_x86_64",
    Al2X86Gpu = "AL2_x86_64_GPU",
    Al2Arm = "AL2_ARM_64",
    BottlerocketX86 = "BOTTLEROCKET_x86_64",
    BottlerocketArm = "BOTTLEROCKET_ARM_64",
    BottlerocketX86Fips = "BOTTLEROCKET_x86_64_FIPS",
    BottlerocketArmFips = "BOTTLEROCKET_ARM_64_FIPS",
    BottlerocketX86Nvidia = "BOTTLEROCKET_x86_64_NVIDIA",
    BottlerocketArmNvidia = "BOTTLEROCKET_ARM_64_NVIDIA",
    BottlerocketX86NvidiaFips = "BOTTLEROCKET_x86_64_NVIDIA_FIPS",
    BottlerocketArmNvidiaFips = "BOTTLEROCKET_ARM_64_NVIDIA_FIPS",
    WindowsCore2019 = "WINDOWS_CORE_2019_x86_64",
    WindowsFull2019 = "WINDOWS_FULL_2019_x86_64",
    WindowsCore2022 = "WINDOWS_CORE_2022_x86_64",
    WindowsFull2022 = "WINDOWS_FULL_2022_x86_64",
    WindowsCore2025 = "WINDOWS_CORE_2025_x86_64",
    WindowsFull2025 = "WINDOWS_FULL_2025_x86_64",
    Custom = "CUSTOM",
}

// Displays and parses in EKS's spelling.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum CapacityType {
    #[default]
    OnDemand,
    Spot,
    CapacityBlock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SubnetType {
    Public,
    Private,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    Delete,
    Retain,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Scaling {
    /// Minimum number of nodes.
    pub min_size: Option<i32>,
    /// Maximum number of nodes. Must be at least 1.
    pub max_size: Option<i32>,
    /// Desired number of nodes. Standalone pools only. Leave it unset if an autoscaler controls the size.
    pub desired_size: Option<i32>,
    /// Number of nodes with which the node group is created if an autoscaler controls the size. Standalone pools only.
    /// Defaults to minSize.
    pub initial_size: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RemoteAccess {
    /// Name of the EC2 key pair. Defaults to the control plane's sshKeyName.
    pub ssh_key_name: Option<String>,
    /// IDs of the security groups that may connect over SSH, in addition to the cluster's.
    pub source_security_groups: Vec<String>,
    /// Allow SSH from any address. Cannot be set together with sourceSecurityGroups.
    pub public: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Taint {
    /// The taint's key.
    pub key: String,
    /// The taint's value, which may be empty.
    #[serde(default)]
    pub value: String,
    /// The effect on pods that do not tolerate the taint. Both CAPA's and Kubernetes' spellings are accepted.
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TaintEffect {
    #[serde(rename = "no-schedule")]
    CapaNoSchedule,
    #[serde(rename = "no-execute")]
    CapaNoExecute,
    #[serde(rename = "prefer-no-schedule")]
    CapaPreferNoSchedule,
    NoSchedule,
    NoExecute,
    PreferNoSchedule,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UpdateConfig {
    /// Number of nodes replaced at a time. Cannot be set together with maxUnavailablePercentage.
    #[schemars(range(min = 1, max = 100))]
    pub max_unavailable: Option<i32>,
    /// Percentage of nodes replaced at a time. Cannot be set together with maxUnavailable.
    #[schemars(range(min = 1, max = 100))]
    pub max_unavailable_percentage: Option<i32>,
    /// DEFAULT launches new nodes before it terminates old ones. MINIMAL terminates old nodes first, so it needs no
    /// spare capacity.
    pub update_strategy: Option<UpdateStrategy>,
}

impl UpdateConfig {
    /// With EKS's defaults filled in, so that unset and default compare equal.
    pub fn normalize(self) -> Self {
        Self {
            max_unavailable: self.max_unavailable.or(self.max_unavailable_percentage.is_none().then_some(1)),
            update_strategy: self.update_strategy.or(Some(UpdateStrategy::Default)),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum UpdateStrategy {
    Default,
    Minimal,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RepairConfig {
    /// Whether EKS repairs unhealthy nodes.
    pub enabled: Option<bool>,
    /// Repair stops when more than this number of nodes is unhealthy. Cannot be set together with
    /// maxUnhealthyNodeThresholdPercentage.
    #[schemars(range(min = 1))]
    pub max_unhealthy_node_threshold_count: Option<i32>,
    /// Repair stops when more than this percentage of nodes is unhealthy. Cannot be set together with
    /// maxUnhealthyNodeThresholdCount.
    #[schemars(range(min = 1, max = 100))]
    pub max_unhealthy_node_threshold_percentage: Option<i32>,
    /// Number of nodes repaired at a time. Cannot be set together with maxParallelNodesRepairedPercentage.
    #[schemars(range(min = 1))]
    pub max_parallel_nodes_repaired_count: Option<i32>,
    /// Percentage of unhealthy nodes repaired at a time. Cannot be set together with maxParallelNodesRepairedCount.
    #[schemars(range(min = 1, max = 100))]
    pub max_parallel_nodes_repaired_percentage: Option<i32>,
    /// Overrides the repair action for specific node conditions.
    pub node_repair_config_overrides: Vec<RepairOverride>,
}

impl RepairConfig {
    /// With EKS's defaults filled in and the overrides in order.
    pub fn normalize(mut self) -> Self {
        self.enabled.get_or_insert(false);
        self.node_repair_config_overrides.sort();
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepairOverride {
    /// The node condition that the EKS node monitoring agent reports.
    pub node_monitoring_condition: String,
    /// The reason that the agent reports for that condition.
    pub node_unhealthy_reason: String,
    /// Minutes to wait before repairing the node.
    #[schemars(range(min = 1))]
    pub min_repair_wait_time_mins: i32,
    /// The repair action to take.
    pub repair_action: RepairAction,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::EnumString,
)]
pub enum RepairAction {
    Replace,
    Reboot,
    NoAction,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutSpec {
    /// Prevent rollouts from starting. Scaling, labels and tags are still applied, and a rollout in progress continues.
    pub hold: Option<bool>,
    /// The maintenance window in which rollouts may start. A rollout in progress continues after the window closes.
    pub window: Option<WindowSpec>,
    /// Terminate a node even if a PodDisruptionBudget blocks the eviction of its pods.
    pub force: Option<bool>,
    /// Manual (the default) keeps the AMI until the spec changes. Automatic starts a rollout whenever AWS recommends a
    /// newer AMI.
    pub ami_updates: Option<AmiUpdates>,
    /// Manual (the default) keeps the Kubernetes version until spec.version changes. Automatic starts a rollout whenever
    /// the EKS cluster has been upgraded. Standalone pools only.
    pub kubernetes_updates: Option<KubernetesUpdates>,
    /// When the node group is replaced with a new one. Never (the default) rejects changes that EKS cannot make,
    /// IfRequired replaces it for those, and Always replaces it for every rollout.
    pub replacement_policy: Option<ReplacementPolicy>,
    /// The timeouts, soak and promotion of a replacement.
    pub blue_green: Option<Box<BlueGreenSpec>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WindowSpec {
    /// When the window opens, as a five-field cron expression such as "0 2 * * SAT".
    pub schedule: String,
    /// How long the window stays open, such as 4h.
    pub duration: String,
    /// IANA time zone of the schedule, such as Europe/Berlin. Defaults to UTC.
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AmiUpdates {
    Manual,
    Automatic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum KubernetesUpdates {
    Manual,
    Automatic,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LifecycleHook {
    /// Name of the lifecycle hook.
    pub name: String,
    /// Whether the hook applies to launching or to terminating instances.
    pub lifecycle_transition: LifecycleTransition,
    /// ARN of the SNS topic or SQS queue to notify. Requires roleARN.
    #[serde(rename = "notificationTargetARN")]
    pub notification_target_arn: Option<String>,
    /// ARN of the IAM role that allows Auto Scaling to publish to the notification target.
    #[serde(rename = "roleARN")]
    pub role_arn: Option<String>,
    /// How long the instance waits for the hook to complete, from 30s to 2h. Defaults to 1h.
    #[schemars(extend("format" = "duration"))]
    pub heartbeat_timeout: Option<String>,
    /// The action when heartbeatTimeout expires. Defaults to ABANDON.
    pub default_result: Option<HookResult>,
    /// Text included in each notification.
    pub notification_metadata: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum LifecycleTransition {
    #[serde(rename = "autoscaling:EC2_INSTANCE_LAUNCHING")]
    #[strum(serialize = "autoscaling:EC2_INSTANCE_LAUNCHING")]
    Launching,
    #[serde(rename = "autoscaling:EC2_INSTANCE_TERMINATING")]
    #[strum(serialize = "autoscaling:EC2_INSTANCE_TERMINATING")]
    Terminating,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum HookResult {
    Continue,
    Abandon,
}
