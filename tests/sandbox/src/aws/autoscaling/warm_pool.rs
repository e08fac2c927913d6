//! The instances of a warm pool. They are derived from its size, and register no Node.

use serde_json::{Value, json};

use crate::aws::{
    eks::nodegroup::Nodegroup,
    fields::Fields,
    ids::{generate_ec2_id, seed_rng},
};

/// UC-13: a warm pool holds the prepared capacity less the desired size, and at least its minimum size.
pub fn describe_instances(group: &Nodegroup) -> Vec<Value> {
    let (config, asg) = (&group.settings.warm_pool, &group.asg);
    if !config.is_true("enabled") {
        return Vec::new();
    }
    let get_size = |field: &str| config[field].as_u64().map(|size| size as usize);
    let prepared_capacity = get_size("maxGroupPreparedCapacity").unwrap_or(asg.size.max);
    let count = prepared_capacity.saturating_sub(asg.size.desired).max(get_size("minSize").unwrap_or_default());
    let state = match config.get_str("poolState") {
        Some("RUNNING") => "Warmed:Running",
        Some("HIBERNATED") => "Warmed:Hibernated",
        _ => "Warmed:Stopped",
    };
    let describe_instance = |index: usize| {
        json!({
            "InstanceId": generate_ec2_id("i", &mut seed_rng((&asg.name, index))),
            "AvailabilityZone": asg.subnets[index % asg.subnets.len()].zone,
            "LifecycleState": state,
            "HealthStatus": "Healthy",
            "ProtectedFromScaleIn": false,
        })
    };
    (0..count).map(describe_instance).collect()
}
