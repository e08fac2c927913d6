//! The settings that UpdateNodegroupConfig can change (UC-1). Creation validates them in the same way.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::launch::LaunchSpec;
use crate::aws::{
    amis::Family,
    autoscaling::group::ScalingConfig,
    error::{Result, SimError, require},
    fields::{Fields, is_valid_name},
};

/// ER-4: a node group has at most 450 nodes.
const MAX_NODES: usize = 450;
const ANY_COUNT: std::ops::RangeInclusive<usize> = 0..=i32::MAX as usize;
pub const SIZE_FIELDS: [&str; 3] = ["minSize", "desiredSize", "maxSize"];

#[derive(Clone)]
pub struct Settings {
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Value>,
    pub update_config: Value,
    pub repair_config: Value,
    pub warm_pool: Value,
}

impl Settings {
    pub fn new() -> Self {
        Self {
            labels: BTreeMap::new(),
            taints: Vec::new(),
            update_config: json!({"maxUnavailable": 1}),
            repair_config: Value::Null,
            warm_pool: Value::Null,
        }
    }

    pub fn add_labels(&mut self, labels: BTreeMap<String, String>) -> Result<()> {
        for (key, value) in &labels {
            // UC-5: the prefix counts toward the 63 characters.
            for (text, punctuation) in [(key, "-_./"), (value, "-_.")] {
                require!(
                    is_valid_name(text, 1..=63, punctuation),
                    "Invalid value: {text} : field must consist of alphanumeric characters, '-', '_' or '.', \
                     and have 1 to 63 of them"
                );
            }
            // UC-6: EKS rejects the reserved label prefixes.
            let reserved = ["kubernetes.io/", "k8s.io/", "eks.amazonaws.com/"];
            require!(
                !reserved.iter().any(|prefix| key.starts_with(prefix)),
                "Label cannot contain reserved prefixes [{}]",
                reserved.join(", ")
            );
        }
        self.labels.extend(labels);
        Ok(())
    }

    /// UC-6: whether a label that the API accepts prevents the kubelet from starting.
    pub fn has_forbidden_kubelet_label(&self) -> bool {
        let allowed = ["node", "kubelet", "topology", "beta", "failure-domain.beta"];
        self.labels.keys().filter_map(|key| key.split_once('/')).any(|(domain, _)| {
            let is_allowed = |sub: &str| allowed.contains(&sub) || sub.ends_with(".node") || sub.ends_with(".kubelet");
            domain.ends_with(".k8s.io") || domain.strip_suffix(".kubernetes.io").is_some_and(|sub| !is_allowed(sub))
        })
    }

    pub fn remove_taints(&mut self, taints: &[Value]) {
        self.taints.retain(|existing| {
            !taints.iter().any(|taint| taint["key"] == existing["key"] && taint["effect"] == existing["effect"])
        });
    }

    /// UC-7: at most 50 taints, with keys of at most 63 characters and EKS's effect names.
    pub fn add_taints(&mut self, taints: &[Value]) -> Result<()> {
        for taint in taints {
            let (key, effect) = (taint.require_str("key")?, taint.require_str("effect")?);
            require!(is_valid_name(key, 1..=63, "-_./"), "Invalid taint key: {key}");
            require!(
                is_valid_name(taint.get_str("value").unwrap_or_default(), 0..=63, "-_."),
                "Invalid value of taint {key}"
            );
            require!(["NO_SCHEDULE", "NO_EXECUTE", "PREFER_NO_SCHEDULE"].contains(&effect), "Invalid effect: {effect}");
        }
        self.remove_taints(taints);
        self.taints.extend_from_slice(taints);
        require!(self.taints.len() <= 50, "A node group may have at most 50 taints.");
        Ok(())
    }

    /// Replaces each of `updateConfig` and `nodeRepairConfig` that the request contains, and merges `warmPoolConfig`.
    pub fn replace_configs(&mut self, request: &Value, launch: &LaunchSpec) -> Result<()> {
        if let Some(config) = request.get_field("updateConfig") {
            check_update_config(config)?;
            self.update_config = config.clone();
        }
        if let Some(config) = request.get_field("nodeRepairConfig") {
            check_repair_config(config)?;
            self.repair_config = config.clone();
        }
        if let Some(config) = request.get_field("warmPoolConfig") {
            self.warm_pool = merge_warm_pool(&self.warm_pool, config);
            check_warm_pool(&self.warm_pool, launch)?;
        }
        Ok(())
    }

    /// UV-10, UV-11: the larger of `maxUnavailable` and twice the zone count. `MINIMAL` has no surge.
    pub fn compute_surge(&self, zones: usize, desired: usize) -> usize {
        if self.update_config["updateStrategy"] == "MINIMAL" || desired == 0 {
            return 0;
        }
        self.get_max_unavailable(desired).max(2 * zones)
    }

    /// The number of nodes that an update drains at once in a group of `desired` nodes.
    pub fn get_max_unavailable(&self, desired: usize) -> usize {
        let number = |field: &str| self.update_config[field].as_u64().map(|number| number as usize);
        let percentage = number("maxUnavailablePercentage").map(|percent| (desired * percent).div_ceil(100).min(100));
        number("maxUnavailable").or(percentage).unwrap_or(1).max(1)
    }
}

/// UC-2, UC-3: a field that `scaling` omits keeps its value, and no value is clamped.
pub fn apply_scaling(size: ScalingConfig, scaling: &Value) -> Result<ScalingConfig> {
    let [min, desired, max] = SIZE_FIELDS.map(|field| scaling.get_number_in_range(field, ANY_COUNT));
    let (min, desired, max) = (min?.unwrap_or(size.min), desired?.unwrap_or(size.desired), max?.unwrap_or(size.max));
    require!(max >= 1, "maxSize must be at least 1");
    require!(min <= desired, "Minimum capacity {min} can't be greater than desired size {desired}");
    require!(desired <= max, "desiredSize can't be greater than maxSize");
    if max > MAX_NODES.max(size.max) {
        let message = format!("maxSize can't be greater than the quota of {MAX_NODES} nodes");
        return Err(SimError::new(400, "ResourceLimitExceededException", message));
    }
    Ok(ScalingConfig { min, desired, max })
}

/// UC-8: exactly one of `maxUnavailable` and `maxUnavailablePercentage` is set.
fn check_update_config(config: &Value) -> Result<()> {
    let [count, percentage] =
        ["maxUnavailable", "maxUnavailablePercentage"].map(|field| config.get_number_in_range(field, 1..=100));
    require!(count?.is_some() != percentage?.is_some(), "Specify one of maxUnavailable and maxUnavailablePercentage.");
    let strategy = config.get_str("updateStrategy").unwrap_or("DEFAULT");
    require!(["DEFAULT", "MINIMAL"].contains(&strategy), "Invalid updateStrategy: {strategy}");
    Ok(())
}

/// UC-9: each repair limit is a count or a percentage, and each override is complete.
fn check_repair_config(config: &Value) -> Result<()> {
    for limit in ["maxUnhealthyNodeThreshold", "maxParallelNodesRepaired"] {
        let count = config.get_number_in_range(&format!("{limit}Count"), 1..=*ANY_COUNT.end())?;
        let percentage = config.get_number_in_range(&format!("{limit}Percentage"), 1..=100)?;
        require!(count.is_none() || percentage.is_none(), "{limit}Count and {limit}Percentage exclude each other.");
    }
    for rule in config.get_list("nodeRepairConfigOverrides") {
        for field in ["nodeMonitoringCondition", "nodeUnhealthyReason", "minRepairWaitTimeMins"] {
            require!(rule.has_field(field), "A node repair override needs {field}.");
        }
        let action = rule.require_str("repairAction")?;
        require!(["Replace", "Reboot", "NoAction"].contains(&action), "Invalid repairAction: {action}");
    }
    Ok(())
}

/// UC-12: an omitted field keeps its value, and a `maxGroupPreparedCapacity` of -1 removes it. A disabled warm pool
/// has no settings.
fn merge_warm_pool(current: &Value, changes: &Value) -> Value {
    let mut merged = json!({"minSize": 0, "poolState": "STOPPED", "reuseOnScaleIn": false});
    for (field, value) in [current, changes].into_iter().filter_map(Value::as_object).flatten() {
        merged[field] = if field == "maxGroupPreparedCapacity" && *value == -1 { Value::Null } else { value.clone() };
    }
    if merged.is_true("enabled") { merged } else { json!({"enabled": false}) }
}

/// UC-11: a custom AMI has no warm pool, and Bottlerocket supports neither hibernation nor reuse.
fn check_warm_pool(config: &Value, launch: &LaunchSpec) -> Result<()> {
    if config.is_true("enabled") {
        require!(launch.ami_type.is_some(), "Warm pools are not supported with custom AMIs.");
        let keeps_state = config["poolState"] == "HIBERNATED" || config.is_true("reuseOnScaleIn");
        require!(
            !keeps_state || launch.family() != Some(Family::Bottlerocket),
            "Bottlerocket warm pools support neither hibernation nor reuse."
        );
    }
    Ok(())
}
