//! The temporary sizes and taint of a replacement's two node groups.
//!
//! Blue keeps its warm pool, because the spec's is meant for green and blue's AMI may not support it.

use crate::{
    api::{binding::ReplacementRecord, names},
    model::{
        desired::{DesiredNodegroup, DesiredScaling, DesiredSize},
        nodegroup::{Effect, Nodegroup, Taint},
    },
};

/// Stops cluster-autoscaler from growing a node group that is being drained, which a cordon alone does not.
pub fn build_drain_taint() -> Taint {
    Taint { key: names::REPLACING_TAINT.to_owned(), effect: Effect::NoSchedule, value: "true".to_owned() }
}

/// Blue before its drain: scaling applies to green, so blue keeps its sizes.
pub fn keep_sizes(desired: &DesiredNodegroup, blue: &Nodegroup) -> DesiredNodegroup {
    let current = blue.settings.sizes;
    let size = DesiredScaling {
        min: Some(current.min),
        max: Some(current.max),
        desired: DesiredSize::Autoscaled { initial: current.desired },
    };
    DesiredNodegroup { size, warm_pool: None, ..desired.clone() }
}

/// Blue while the spec's size may be meant for other instance types. EKS scales in without respecting budgets.
pub fn prevent_scale_in(desired: &DesiredNodegroup, blue: &Nodegroup) -> DesiredNodegroup {
    let (mut desired, current) = (desired.clone(), blue.settings.sizes.desired);
    desired.warm_pool = None;
    desired.size.max = desired.size.max.map(|max| max.max(current));
    if let DesiredSize::Fixed(size) = &mut desired.size.desired {
        *size = current.max(*size);
    }
    desired
}

/// Blue from its drain on. An autoscaler would otherwise remove the emptied nodes that a rollback needs.
pub fn pin_blue(desired: &DesiredNodegroup, record: &ReplacementRecord, blue: &Nodegroup) -> DesiredNodegroup {
    // An autoscaler may have added nodes since the size was recorded.
    let pinned = record.blue_scaling.desired.max(blue.settings.sizes.desired);
    let size = DesiredScaling { min: Some(pinned), max: Some(pinned.max(1)), desired: DesiredSize::Fixed(pinned) };
    let mut desired = DesiredNodegroup { size, warm_pool: None, ..desired.clone() };
    desired.taints.insert(build_drain_taint());
    desired
}

/// Green until the soak ends. An autoscaler would otherwise remove its nodes while they are still empty.
pub fn protect_green(desired: &DesiredNodegroup, record: &ReplacementRecord) -> DesiredNodegroup {
    let mut desired = restore_bounds(desired, record);
    if matches!(desired.size.desired, DesiredSize::Autoscaled { .. }) {
        desired.size.min = desired.size.min.max(Some(record.green_size)).min(desired.size.max);
    }
    desired
}

/// The node group that remains. A bound that the spec omits returns to what blue had.
pub fn restore_bounds(desired: &DesiredNodegroup, record: &ReplacementRecord) -> DesiredNodegroup {
    let (mut desired, original) = (desired.clone(), record.blue_scaling);
    let (min, max) = match desired.size.desired {
        DesiredSize::Fixed(size) => (original.min.min(size), original.max.max(size)),
        DesiredSize::Autoscaled { .. } => (original.min, original.max.max(record.green_size)),
    };
    let min = *desired.size.min.get_or_insert(min.min(desired.size.max.unwrap_or(i32::MAX)));
    desired.size.max.get_or_insert(max.max(min));
    desired
}
