//! A pool restored from a backup can be older than its node group. The node group is then left as it runs, and the
//! restored values that would replace its nodes are reported as unapplied until they are edited.

use crate::{
    api::binding::{BoundTemplate, TemplateDefaults},
    model::{
        ami::is_newer_release,
        desired::{ByoVersion, DesiredNodegroup, DesiredTemplate},
        nodegroup::{Nodegroup, NodegroupState, TemplateVersionId},
        observed::PlanResult,
    },
    plan::{binding_change::BindingChange, input::PlanInput, launch_template::managed, sub_plan::SubPlan},
    validation::impact::SpecField,
};

/// The managed launch template may have been deleted and recreated since the backup.
pub fn plan_restored_template(input: &PlanInput, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        if input.binding.restored
            && let BoundTemplate::Managed { id, defaults, .. } = &input.binding.template
            && let Some(running) = nodegroup.template.as_ref().filter(|running| Some(&running.id) != id.as_ref())
            && let Some(template) = input.observed.template(running.id.clone())?
            && template.owner() == Some(&input.binding.pool)
        {
            let (name, id) = (template.name.clone(), Some(template.id.clone()));
            plan.change_binding(BindingChange::Template(BoundTemplate::Managed { name, id, defaults: *defaults }));
        }
        Ok(())
    })
}

pub fn plan_restore(input: &PlanInput, desired: &DesiredNodegroup, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        if is_updating(input, nodegroup) {
            return Ok(());
        }
        if let (Some(template), Some(running)) = (desired.managed_template(), &nodegroup.template)
            && matches!(input.binding.template, BoundTemplate::Managed { .. })
            && is_binding_outdated(input, running)?
        {
            managed::accept_running_version(plan, input, desired, template, nodegroup, running)?;
        }
        if input.binding.restored {
            mark_older_pins_unapplied(plan, desired, nodegroup);
        }
        Ok(())
    })
}

/// During an update it is not yet known what the node group will run, and no rollout can start.
fn is_updating(input: &PlanInput, nodegroup: &Nodegroup) -> bool {
    nodegroup.state == NodegroupState::Updating || input.report.running_rollout().is_some()
}

/// Clears the mark of a restored binding, once it has been stored and compared with the node group.
pub fn plan_restore_completion(input: &PlanInput, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        if input.pool.binding.restored && !is_updating(input, nodegroup) {
            plan.change_binding(BindingChange::RestoreChecked);
            plan.change_binding(BindingChange::Arn(nodegroup.arn.clone()));
        }
        Ok(())
    })
}

fn is_binding_outdated(input: &PlanInput, running: &TemplateVersionId) -> PlanResult<bool> {
    let records = &input.binding.versions;
    if records.iter().any(|record| record.version == running.version) {
        return Ok(false);
    }
    if input.binding.restored {
        return Ok(true);
    }
    // After an etcd restore the object keeps its UID, so only a newer version of ekspool's making reveals it.
    if records.is_empty() || records.iter().any(|record| record.version > running.version) {
        return Ok(false);
    }
    let data = input.observed.template_data(running.clone())?.as_ref();
    Ok(data.and_then(|data| TemplateDefaults::from_description(data.description.as_deref()?)).is_some())
}

fn mark_older_pins_unapplied(plan: &mut SubPlan, desired: &DesiredNodegroup, nodegroup: &Nodegroup) {
    if let DesiredTemplate::Byo { version: ByoVersion::Pinned(pinned), .. } = desired.template
        && nodegroup.template.as_ref().is_some_and(|running| running.version > pinned)
    {
        plan.mark_unapplied(SpecField::AwsLaunchTemplateVersionNumber.path(), &pinned);
    }
    if let (Some(pinned), Some(running)) = (&desired.release, &nodegroup.release)
        && let Some(family) = nodegroup.known_ami_type().and_then(|ami_type| ami_type.family())
        && is_newer_release(family, running, pinned)
    {
        plan.mark_unapplied(SpecField::AmiVersion.path(), pinned);
    }
}
