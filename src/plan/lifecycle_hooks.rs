//! Lifecycle hooks. Only hooks that the binding lists are ever removed.

use super::{binding_change::BindingChange, input::PlanInput, sub_plan::SubPlan};
use crate::{
    api::diagnostic::Reason,
    model::{
        desired::DesiredNodegroup,
        mutation::{AwsMutation, FieldChange},
        nodegroup::{Hook, Nodegroup},
    },
    validation::impact::SpecField,
};
use std::collections::BTreeSet;

pub(super) fn plan_lifecycle_hooks(input: &PlanInput, desired: &DesiredNodegroup, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        let recorded_names = &input.binding.hooks;
        let is_unapplied = plan.check_unapplied(input, SpecField::LifecycleHooks.path(), &desired.hooks);
        if is_unapplied || (desired.hooks.is_empty() && recorded_names.is_empty()) {
            return Ok(());
        }
        let desired_names: BTreeSet<_> = desired.hooks.iter().map(|hook| hook.name.clone()).collect();
        plan.change_binding(BindingChange::HookNames(recorded_names | &desired_names));
        for (group, _) in input.require_auto_scaling_groups(nodegroup)? {
            let actual_hooks = input.observed.hooks(group.to_owned())?;
            let build_deletion = |hook: &Hook| AwsMutation::DeleteHook { group: group.into(), name: hook.name.clone() };
            for hook in desired.hooks.iter().filter(|hook| !actual_hooks.contains(hook)) {
                let actual = actual_hooks.iter().find(|actual| actual.name == hook.name);
                // PutLifecycleHook keeps the optional settings that it omits, so removing one takes a deletion first.
                let mutation = match actual {
                    Some(actual) if removes_setting(actual, hook) => build_deletion(hook),
                    _ => AwsMutation::PutHook { group: group.to_owned(), hook: hook.clone() },
                };
                plan.add_in_place_mutation(input, mutation, vec![describe_change(&hook.name, actual, Some(hook))])?;
            }
            let is_stale = |hook: &&Hook| {
                recorded_names.contains(&hook.name)
                    && !desired_names.contains(&hook.name)
                    && !Hook::EKS_HOOK_NAMES.contains(&hook.name.as_str())
            };
            for hook in actual_hooks.iter().filter(is_stale) {
                let change = describe_change(&hook.name, Some(hook), None);
                plan.add_in_place_mutation(input, build_deletion(hook), vec![change])?;
            }
        }
        if !recorded_names.is_subset(&desired_names) && !input.has_mutation && !plan.has_mutation() {
            plan.wait_for_consistency(input, input.binding.listed_at, Reason::Updating)?;
            plan.change_binding(BindingChange::HookNames(desired_names));
        }
        Ok(())
    })
}

fn describe_change(name: &str, actual: Option<&Hook>, desired: Option<&Hook>) -> FieldChange {
    FieldChange::new(format!("lifecycleHooks[{name}]"), actual, desired)
}

fn removes_setting(actual: &Hook, desired: &Hook) -> bool {
    (actual.target_arn.is_some() && desired.target_arn.is_none())
        || (actual.metadata.is_some() && desired.metadata.is_none())
}
