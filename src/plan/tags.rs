//! AWS tags. Only keys that the binding lists are ever removed.

use super::{binding_change::BindingChange, input::PlanInput, sub_plan::SubPlan};
use crate::{
    api::{diagnostic::Reason, names},
    model::{
        Tags,
        desired::DesiredNodegroup,
        mutation::{AwsMutation, FieldChange, TagTarget},
        nodegroup::Nodegroup,
        observed::PlanResult,
    },
    validation::MAX_TAGS_PER_RESOURCE,
};

/// A stored key of `binding.dormant`.
pub(super) const SCALE_FROM_ZERO: &str = "scale-from-zero tags";
const MAX_TAG_KEY_LENGTH: usize = 128;
/// AS-9: Auto Scaling adds or removes at most this many tags in one call.
const MAX_AUTO_SCALING_TAGS_PER_CALL: usize = 25;

/// The tags that name the pool and its EKS cluster.
pub(super) fn build_ownership_tags(input: &PlanInput) -> Tags {
    Tags::from([
        (names::format_cluster_tag(&input.binding.location.cluster), "owned".to_owned()),
        (names::OWNER_TAG.to_owned(), input.binding.pool.clone()),
    ])
}

/// The user's tags, overridden by `own_tags`. Their keys are recorded first, so that a crash cannot orphan one.
pub(super) fn merge_user_tags(plan: &mut SubPlan, desired: &DesiredNodegroup, own_tags: Tags) -> Tags {
    plan.change_binding(BindingChange::AddTagKeys(desired.tags.keys().cloned().collect()));
    desired.tags.clone().into_iter().chain(own_tags).collect()
}

/// `tags` with the management cluster's tag, if the resource has room for it.
pub(super) fn add_management_cluster_tag(input: &PlanInput, mut tags: Tags) -> Tags {
    let has_room = tags.len() < MAX_TAGS_PER_RESOURCE || tags.contains_key(names::MANAGEMENT_CLUSTER_TAG);
    if has_room && let Some(uid) = &input.pool.management_cluster {
        tags.insert(names::MANAGEMENT_CLUSTER_TAG.to_owned(), uid.clone());
    }
    tags
}

/// Sets the ownership tags on a resource that the pool owns or may claim, and returns its tags after that.
pub(super) fn plan_claim(plan: &mut SubPlan, input: &PlanInput, target: TagTarget, actual: &Tags) -> PlanResult<Tags> {
    let mut claimed = actual.clone();
    if actual.get(names::OWNER_TAG) != Some(&input.binding.pool) {
        claimed.extend(build_ownership_tags(input));
    }
    let claimed = add_management_cluster_tag(input, claimed);
    if input.pool.management_cluster.is_some() && !claimed.contains_key(names::MANAGEMENT_CLUSTER_TAG) {
        plan.add_diagnostic(Reason::NoEffect.with_message(format!(
            "{target} has {MAX_TAGS_PER_RESOURCE} tags, so {} cannot be added: remove one tag",
            names::MANAGEMENT_CLUSTER_TAG
        )));
    }
    plan_tag_additions(plan, input, target, actual, &claimed)?;
    Ok(claimed)
}

pub(super) fn plan_nodegroup_tags(input: &PlanInput, desired: &DesiredNodegroup, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        let tags = merge_user_tags(plan, desired, build_ownership_tags(input));
        // An earlier sub-plan sets the owner tag.
        let mut actual = nodegroup.tags.clone();
        actual.insert(names::OWNER_TAG.to_owned(), input.binding.pool.clone());
        plan_tags(plan, input, TagTarget::for_nodegroup(input.nodegroup_id(), nodegroup), &actual, &tags)
    })
}

pub(super) fn plan_auto_scaling_group_tags(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
) -> SubPlan {
    SubPlan::build(|plan| {
        let mut autoscaler_tags = build_scale_from_zero_tags(desired);
        if plan.check_unapplied(input, SCALE_FROM_ZERO, &autoscaler_tags) {
            autoscaler_tags.clear();
        }
        for (name, group) in input.require_auto_scaling_groups(nodegroup)? {
            let mut tags = merge_user_tags(plan, desired, Tags::new());
            let is_foreign = |key: &&String| {
                !input.binding.tags.contains(*key) && !tags.contains_key(*key) && !autoscaler_tags.contains_key(*key)
            };
            let tag_count = group.tags.keys().filter(is_foreign).count() + tags.len() + autoscaler_tags.len();
            if !autoscaler_tags.is_empty() && tag_count > MAX_TAGS_PER_RESOURCE {
                plan.add_diagnostic(Reason::NoEffect.with_message(format!(
                    "{SCALE_FROM_ZERO} are omitted: Auto Scaling group {name} would have {tag_count} tags, and the limit is {MAX_TAGS_PER_RESOURCE}"
                )));
            } else {
                plan.change_binding(BindingChange::AddTagKeys(autoscaler_tags.keys().cloned().collect()));
                tags = autoscaler_tags.clone().into_iter().chain(tags).collect();
            }
            plan_tags(plan, input, TagTarget::AutoScalingGroup(name.to_owned()), &group.tags, &tags)?;
        }
        Ok(())
    })
}

pub(super) fn plan_tags(
    plan: &mut SubPlan,
    input: &PlanInput,
    target: TagTarget,
    actual: &Tags,
    desired: &Tags,
) -> PlanResult {
    let is_stale = |key: &String| {
        !desired.contains_key(key) && input.binding.tags.contains(key) && !is_set_by_eks(input, &target, key)
    };
    let stale: Tags = actual.clone().into_iter().filter(|(key, _)| is_stale(key)).collect();
    // Removals are sent first, so that additions do not exceed the tag limit.
    for stale in split_into_calls(&target, stale) {
        let changes = FieldChange::between_maps(target.field_name(), &stale, &Tags::new());
        plan.add_in_place_mutation(input, AwsMutation::Untag(target.clone(), stale.into_keys().collect()), changes)?;
    }
    plan_tag_additions(plan, input, target, actual, desired)
}

fn plan_tag_additions(
    plan: &mut SubPlan,
    input: &PlanInput,
    target: TagTarget,
    actual: &Tags,
    desired: &Tags,
) -> PlanResult {
    let mut additions = desired.clone();
    additions.retain(|key, value| actual.get(key) != Some(value));
    for additions in split_into_calls(&target, additions) {
        let mut overwritten = actual.clone();
        overwritten.retain(|key, _| additions.contains_key(key));
        let changes = FieldChange::between_maps(target.field_name(), &overwritten, &additions);
        plan.add_in_place_mutation(input, AwsMutation::Tag(target.clone(), additions), changes)?;
    }
    Ok(())
}

/// Empty if there are no tags.
fn split_into_calls(target: &TagTarget, tags: Tags) -> Vec<Tags> {
    let call_size = match target {
        TagTarget::AutoScalingGroup(_) => MAX_AUTO_SCALING_TAGS_PER_CALL,
        TagTarget::Nodegroup { .. } | TagTarget::Template(_) | TagTarget::Role(_) => usize::MAX,
    };
    Vec::from_iter(tags).chunks(call_size).map(|chunk| chunk.iter().cloned().collect()).collect()
}

/// AS-6: cluster-autoscaler finds an Auto Scaling group by tags that EKS sets, which a user may once have repeated.
fn is_set_by_eks(input: &PlanInput, target: &TagTarget, key: &str) -> bool {
    let cluster = &input.binding.location.cluster;
    let is_discovery_tag =
        key.strip_prefix("k8s.io/cluster-autoscaler/").is_some_and(|suffix| suffix == "enabled" || suffix == cluster);
    matches!(target, TagTarget::AutoScalingGroup(_))
        && (key.starts_with("eks:") || is_discovery_tag || key == names::format_cluster_tag(cluster))
}

/// Drops a key from the binding once every resource has been seen without it.
pub(super) fn plan_tag_key_cleanup(input: &PlanInput, desired: &DesiredNodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        let autoscaler_tags = build_scale_from_zero_tags(desired);
        let is_unused = |key: &&String| !desired.tags.contains_key(*key) && !autoscaler_tags.contains_key(*key);
        let unused_keys: Vec<_> = input.binding.tags.iter().filter(is_unused).cloned().collect();
        if !unused_keys.is_empty() && input.report.is_up_to_date() && !input.has_mutation {
            plan.wait_for_consistency(input, input.binding.listed_at, Reason::Updating)?;
            plan.change_binding(BindingChange::RemoveTagKeys(unused_keys));
        }
        Ok(())
    })
}

/// AS-7: cluster-autoscaler reads the labels and taints of a group that has no node from these tags.
pub(super) fn build_scale_from_zero_tags(desired: &DesiredNodegroup) -> Tags {
    if desired.size.min != Some(0) {
        return Tags::new();
    }
    let prefix = names::NODE_TEMPLATE_TAG_PREFIX;
    let labels = desired.labels.iter().map(|(key, value)| (format!("{prefix}/label/{key}"), value.clone()));
    let taints = desired
        .taints
        .iter()
        .map(|taint| (format!("{prefix}/taint/{}", taint.key), format!("{}:{}", taint.value, taint.effect)));
    labels.chain(taints).filter(|(key, _)| key.len() <= MAX_TAG_KEY_LENGTH).collect()
}
