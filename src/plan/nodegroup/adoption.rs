//! Records what an existing node group runs, so that adopting it starts no rollout and applies no unapplied value.

use super::{immutable, ownership};
use crate::{
    api::binding::{BoundTemplate, Origin, TemplateDefaults},
    model::{desired::DesiredNodegroup, nodegroup::Nodegroup, observed::PlanResult},
    plan::{
        binding_change::BindingChange, iam_role, input::PlanInput, launch_template::ownership::adopt_template,
        sub_plan::SubPlan, tags,
    },
    validation::impact::SpecField,
};

pub fn plan_adoption(input: &PlanInput, desired: &DesiredNodegroup, nodegroup: &Nodegroup) -> SubPlan {
    let is_unexpected = input.binding.origin == Origin::Created && !ownership::is_owned(input, nodegroup);
    if input.is_bound && !is_unexpected {
        return SubPlan::default();
    }
    let plan = SubPlan::build(|plan| record_running_state(plan, input, desired, nodegroup));
    // A partial record would be taken for a complete one in the next reconcile.
    if plan.error.is_some() { SubPlan { error: plan.error, ..SubPlan::default() } } else { plan }
}

fn record_running_state(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
) -> PlanResult {
    let mut binding = input.binding.clone();
    if binding.origin == Origin::Created {
        binding.origin = Origin::Adopted;
        plan.change_binding(BindingChange::Origin(Origin::Adopted));
        plan.change_binding(BindingChange::CreationRequest(None));
    }
    if let Some(template) = adopt_template(plan, &PlanInput { binding: &binding, ..*input }, desired, nodegroup)? {
        binding.template = template;
    }
    let input = &PlanInput { binding: &binding, ..*input };
    let capa_desired = desired.baseline.as_deref();
    iam_role::adopt_role(plan, input, capa_desired.map(|capa| &capa.role), nodegroup)?;
    plan.mark_unapplied(tags::SCALE_FROM_ZERO, &tags::build_scale_from_zero_tags(capa_desired.unwrap_or(desired)));
    let Some(capa_desired) = capa_desired else { return Ok(()) };
    plan.change_binding(BindingChange::AddTagKeys(capa_desired.tags.keys().cloned().collect()));
    plan.mark_unapplied(SpecField::LifecycleHooks.path(), &capa_desired.hooks);
    for mismatch in immutable::find_mismatches(input, capa_desired, nodegroup)? {
        if mismatch.field != SpecField::AwsLaunchTemplate {
            plan.mark_unapplied(mismatch.field.path(), &mismatch.change.to);
        }
    }
    Ok(())
}

/// If CAPA had created nothing yet, there is nothing to take over and the pool is a new one.
pub fn plan_empty_takeover(input: &PlanInput) -> SubPlan {
    SubPlan::build(|plan| {
        if input.is_bound || input.binding.origin != Origin::TakenOver {
            return Ok(());
        }
        if let BoundTemplate::Managed { name, id, .. } = input.binding.template.clone() {
            if input.observed.template_by_name(name.clone())?.is_some() {
                return Ok(());
            }
            let defaults = TemplateDefaults::Hardened;
            plan.change_binding(BindingChange::Template(BoundTemplate::Managed { name, id, defaults }));
        }
        plan.change_binding(BindingChange::Origin(Origin::Created));
        Ok(())
    })
}
