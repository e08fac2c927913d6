//! Selects the launch template version that the nodes should run.

use super::managed;
use crate::{
    api::{diagnostic::Reason, launch_template::Follow},
    model::{
        desired::{ByoVersion, DesiredNodegroup, DesiredTemplate},
        launch_template::{LaunchTemplate, LaunchTemplateData, OwnedTemplate},
        mutation::FieldChange,
        nodegroup::{Nodegroup, TemplateVersionId},
        observed::{PlanResult, ignore_blocked},
    },
    plan::{
        input::PlanInput, nodegroup::target::TemplateTarget, report::ReportChange,
        sequence::versions::limit_template_version, sub_plan::SubPlan,
    },
    validation::impact::SpecField,
};
use std::{borrow::Cow, collections::BTreeSet};

pub(in crate::plan) struct SelectedTemplate<'a> {
    pub data: Cow<'a, LaunchTemplateData>,
    pub source: TemplateSource<'a>,
}

pub(in crate::plan) enum TemplateSource<'a> {
    Byo(TemplateVersionId),
    /// Each is unset until it has been created.
    Managed {
        template: Option<(&'a LaunchTemplate, OwnedTemplate)>,
        version: Option<i64>,
    },
}

impl SelectedTemplate<'_> {
    pub fn version(&self) -> Option<TemplateVersionId> {
        match &self.source {
            TemplateSource::Byo(version) => Some(version.clone()),
            TemplateSource::Managed { template, version } => {
                let (template, _) = template.as_ref()?;
                Some(TemplateVersionId::new(&template.id, (*version)?))
            }
        }
    }

    pub fn to_target(&self) -> TemplateTarget {
        match &self.source {
            TemplateSource::Byo(id) => TemplateTarget::Version(id.version),
            TemplateSource::Managed { .. } => TemplateTarget::DataDigest(self.data.compute_digest()),
        }
    }
}

/// `nodegroup` is unset for a node group that is yet to be created.
pub(in crate::plan) fn select_template<'a>(
    plan: &mut SubPlan,
    input: &PlanInput<'a>,
    desired: &DesiredNodegroup,
    nodegroup: Option<&Nodegroup>,
) -> PlanResult<Option<SelectedTemplate<'a>>> {
    let selected = match &desired.template {
        DesiredTemplate::None => return Ok(None),
        DesiredTemplate::Byo { id, version } => select_byo_version(plan, input, id, *version, nodegroup)?,
        DesiredTemplate::Managed(template) => managed::select_version(plan, input, desired, template, nodegroup)?,
    };
    plan.change_report(ReportChange::TemplateData(Box::new(selected.data.as_ref().clone())));
    Ok(Some(selected))
}

fn select_byo_version<'a>(
    plan: &mut SubPlan,
    input: &PlanInput<'a>,
    id: &str,
    choice: ByoVersion,
    nodegroup: Option<&Nodegroup>,
) -> PlanResult<SelectedTemplate<'a>> {
    let template = require_template(input, id)?;
    if template.is_managed() {
        let message = format!(
            "spec.awsLaunchTemplate.id: {id} is managed by {}, which prunes and deletes it: use an unmanaged template",
            template.owner().map_or("CAPA".to_owned(), |owner| format!("pool {owner}"))
        );
        return Err(Reason::TemplateNotOwned.with_message(message).into());
    }
    let running = match nodegroup {
        Some(nodegroup) => nodegroup.template.as_ref().map(|running| running.version),
        None => input.status.find_last_in_service().and_then(|last| last.template_version),
    };
    let pinned = if let ByoVersion::Pinned(number) = choice { Some(number) } else { None };
    let is_pin_unapplied = plan.check_unapplied(input, SpecField::AwsLaunchTemplateVersionNumber.path(), &pinned);
    let number = match choice {
        ByoVersion::Pinned(number) if is_pin_unapplied => running.unwrap_or(number),
        ByoVersion::Pinned(number) => number,
        ByoVersion::Follow(Follow::Latest) => template.latest_version,
        ByoVersion::Follow(Follow::Default) => template.default_version,
        ByoVersion::KeepRunning => running.unwrap_or(template.default_version),
    };
    // The node group that a new one succeeds may have had another launch template.
    let is_same_template = nodegroup.is_some() || input.status.launch_template_id.as_deref() == Some(id);
    let number =
        limit_template_version(plan, input, id, choice, if is_same_template { running } else { None }, number)?;
    let latest = template.latest_version;
    plan.change_report(ReportChange::AvailableTemplateVersion((latest > number).then_some(latest)));
    let version = TemplateVersionId::new(id, number);
    let Some(data) = input.observed.template_data(version.clone())? else {
        let message =
            format!("{version} does not exist (the latest is {latest}): correct spec.awsLaunchTemplate.versionNumber");
        return Err(Reason::TemplateNotFound.with_message(message).into());
    };
    Ok(SelectedTemplate { data: Cow::Borrowed(data), source: TemplateSource::Byo(version) })
}

pub(in crate::plan) fn require_template<'a>(input: &PlanInput<'a>, id: &str) -> PlanResult<&'a LaunchTemplate> {
    if let Some(template) = input.observed.template(id.to_owned())? {
        return Ok(template);
    }
    let message = format!(
        "launch template {id} does not exist in {}: name an existing one, with spec.rollout.replacementPolicy IfRequired if the node group exists",
        input.binding.location.region
    );
    Err(Reason::TemplateNotFound.with_message(message).into())
}

/// How `selected` differs from the version that `nodegroup` runs.
pub(in crate::plan) fn find_template_changes(
    input: &PlanInput,
    selected: &SelectedTemplate,
    nodegroup: &Nodegroup,
) -> PlanResult<Vec<FieldChange>> {
    let Some(running) = nodegroup.template.as_ref().filter(|running| selected.version().as_ref() != Some(running))
    else {
        return Ok(Vec::new());
    };
    let is_byo = matches!(selected.source, TemplateSource::Byo(_));
    let mut changes = match ignore_blocked(input.observed.template_data(running.clone()))? {
        Some(Some(running_data)) => diff_template_data(running_data, &selected.data, is_byo),
        _ => Vec::new(),
    };
    // LT-14: any other version replaces every node, even one with the same data.
    if changes.is_empty() || is_byo {
        let selected_number = selected.version().map(|selected| selected.version);
        changes.insert(0, FieldChange::new("launchTemplate.version", running.version, selected_number));
    }
    Ok(changes)
}

fn diff_template_data(before: &LaunchTemplateData, after: &LaunchTemplateData, is_byo: bool) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    for field in before.find_differing_fields(after) {
        let (from, to) = (before.field_to_json(field), after.field_to_json(field));
        changes.push(FieldChange::new(format!("launchTemplate.{field}"), from, to));
    }
    if is_byo {
        let settings: BTreeSet<_> = before.unmanaged_settings.keys().chain(after.unmanaged_settings.keys()).collect();
        for setting in settings {
            let (from, to) = (before.unmanaged_settings.get(setting), after.unmanaged_settings.get(setting));
            changes.extend(FieldChange::between(format!("launchTemplate.{setting}"), from, to));
        }
        let (from, to) = (&before.instance_tags, &after.instance_tags);
        changes.extend(FieldChange::between_maps("launchTemplate.instanceTags", from, to));
    }
    changes
}
