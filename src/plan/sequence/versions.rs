//! Limits a followed launch template version or AMI to what the earlier stages have proven, and reports this pool's own
//! versions to the later ones. For a pool in no stage, each function returns the version that it is given.

use super::membership::{is_member, report_source};
use crate::{
    api::{
        diagnostic::Reason,
        launch_template::Follow,
        pool::{AmiType, AmiUpdates},
        sequence_membership::{FollowedVersion, SourceStatus, VersionAlias},
        status::LastInService,
        version::KubernetesVersion,
    },
    model::{
        ami::{Image, ImageSearch},
        desired::{ByoVersion, DesiredNodegroup},
        mutation::CreateNodegroupRequest,
        observed::{PlanResult, ignore_blocked},
    },
    plan::{
        input::PlanInput,
        launch_template::image::{self, ImageSource},
        nodegroup::rollout::read_recommended_release,
        report::ReportChange,
        sub_plan::SubPlan,
    },
};

/// The owner alias of the AMIs that AWS publishes.
const AMAZON_OWNER: &str = "amazon";

/// One source of versions, as this pool uses it.
struct Source {
    name: String,
    running: Option<String>,
}

impl Source {
    fn report(self, plan: &mut SubPlan, followed: Option<FollowedVersion>) {
        report_source(plan, SourceStatus { name: self.name, running: self.running, followed });
    }

    fn choose_version(
        &self,
        plan: &mut SubPlan,
        input: &PlanInput,
        alias: VersionAlias,
        resolved: &str,
    ) -> PlanResult<String> {
        // A creation passes no gate, and neither does a replacement that has begun.
        let can_wait = input.pool.binding.replacement.is_none()
            && input.report.present_nodegroup().is_some_and(|nodegroup| nodegroup.state.is_in_service());
        let versions = input.observed.source_versions(self.name.clone())?;
        let choice = versions.choose_version(alias, resolved, self.running.as_deref(), can_wait);
        if let Some(stage) = choice.pinning_stage {
            plan.add_diagnostic(Reason::NoEffect.with_message(format!(
                "version {resolved} of {} is not followed, because {stage} neither follows it nor has a Ready node on it",
                self.name
            )));
        }
        Ok(choice.version)
    }
}

/// `selected` is the version that `choice` resolves to.
pub fn limit_template_version(
    plan: &mut SubPlan,
    input: &PlanInput,
    template_id: &str,
    choice: ByoVersion,
    running: Option<i64>,
    selected: i64,
) -> PlanResult<i64> {
    if !is_member(input)? {
        return Ok(selected);
    }
    let source =
        Source { name: format!("launch template {template_id}"), running: running.map(|number| number.to_string()) };
    let alias = match choice {
        ByoVersion::Follow(Follow::Latest) => VersionAlias::Latest,
        ByoVersion::Follow(Follow::Default) => VersionAlias::Default,
        ByoVersion::Pinned(_) | ByoVersion::KeepRunning => {
            source.report(plan, None);
            return Ok(selected);
        }
    };
    let resolved = selected.to_string();
    let target = source.choose_version(plan, input, alias, &resolved)?;
    // The version comes from another pool's status, so it is not trusted to be a number.
    let number = target.parse().ok().or(running).unwrap_or(selected);
    source.report(plan, Some(FollowedVersion { alias, resolved, target: number.to_string() }));
    Ok(number)
}

/// The EKS-optimized AMIs that a node group is to run.
pub struct ReleaseLine {
    pub ami_type: AmiType,
    pub kubernetes: KubernetesVersion,
    /// Unset unless the nodes already run this type and Kubernetes version.
    pub running: Option<String>,
}

/// `selected` is unset if EKS would pick the recommended release.
pub fn limit_release(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    ReleaseLine { ami_type, kubernetes, running }: ReleaseLine,
    selected: Option<String>,
) -> PlanResult<Option<String>> {
    if !is_member(input)? {
        return Ok(selected);
    }
    let source = Source { name: format!("{ami_type} for Kubernetes {kubernetes}"), running };
    let follows = desired.release.is_none() && desired.rollout.ami_updates == AmiUpdates::Automatic;
    let recommended = if follows { read_recommended_release(input, ami_type, kubernetes)? } else { None };
    let Some(resolved) = recommended else {
        source.report(plan, None);
        return Ok(selected);
    };
    let alias = VersionAlias::Recommended;
    let target = match selected {
        Some(selected) if source.running.as_ref() == Some(&selected) => selected,
        _ => {
            let target = source.choose_version(plan, input, alias, &resolved)?;
            plan.change_report(ReportChange::AvailableAmi((target != resolved).then(|| resolved.clone())));
            target
        }
    };
    source.report(plan, Some(FollowedVersion { alias, resolved, target: target.clone() }));
    Ok(Some(target))
}

/// Limits the release of a node group that is to be created.
pub fn limit_first_release(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    request: &mut CreateNodegroupRequest,
) -> PlanResult {
    let (Some(ami_type), Some(kubernetes)) = (request.ami_type, request.version) else { return Ok(()) };
    let is_same_line = |last: &LastInService| {
        last.ami_type == Some(ami_type.to_string()) && last.version == Some(kubernetes.to_string())
    };
    let running = input.status.find_last_in_service().filter(is_same_line).and_then(|last| last.release_version);
    let line = ReleaseLine { ami_type, kubernetes, running };
    request.release = limit_release(plan, input, desired, line, request.release.take())?;
    Ok(())
}

/// The AMI that a managed launch template is to change to, if any. `newer` is that AMI for a pool in no stage.
///
/// An AMI has another ID in each region, so its name is its version.
pub fn limit_image<'a>(
    plan: &mut SubPlan,
    input: &PlanInput<'a>,
    desired: &DesiredNodegroup,
    image_source: &ImageSource,
    current_id: Option<&str>,
    newer: Option<&'a Image>,
) -> PlanResult<Option<&'a Image>> {
    let (name, owner) = match image_source {
        ImageSource::Parameter(parameter) => (parameter.clone(), AMAZON_OWNER),
        ImageSource::Search(search) => (format!("{} for {}", search.name, search.architecture), search.owner.as_str()),
        ImageSource::Eks | ImageSource::Id(_) => return Ok(newer),
    };
    if !is_member(input)? {
        return Ok(newer);
    }
    let current = match current_id {
        Some(id) => ignore_blocked(input.observed.image(id.to_owned()))?.and_then(Option::as_ref),
        None => None,
    };
    let source = Source { name, running: current.map(|image| image.name.clone()) };
    let follows = desired.rollout.ami_updates == AmiUpdates::Automatic;
    let Some(newest) = (if follows { image::look_up_image(input, image_source)? } else { None }) else {
        source.report(plan, None);
        return Ok(newer);
    };
    let alias = VersionAlias::Recommended;
    let mut target = current.unwrap_or(newest);
    let may_change = newer.is_some() || current_id.is_none();
    if may_change {
        let version = source.choose_version(plan, input, alias, &newest.name)?;
        if version == newest.name {
            target = newest;
        } else if version != target.name
            && let Some(architecture) = newest.architecture
        {
            let search = ImageSearch { owner: owner.to_owned(), name: version, architecture };
            target = input.observed.newest_image(search)?.as_ref().unwrap_or(target);
        }
        plan.change_report(ReportChange::AvailableAmi((target.id != newest.id).then(|| newest.id.clone())));
    }
    source.report(plan, Some(FollowedVersion { alias, resolved: newest.name.clone(), target: target.name.clone() }));
    Ok((may_change && Some(target.id.as_str()) != current_id).then_some(target))
}
