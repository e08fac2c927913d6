//! Warnings about Windows AMIs: their expiry, and the RBAC group that a custom one needs.

use crate::{
    api::diagnostic::{Diagnostic, Reason},
    model::{
        ami::find_windows_expiry,
        mutation::CreateNodegroupRequest,
        nodegroup::Nodegroup,
        observed::{PlanResult, ignore_blocked},
    },
    plan::{
        input::{PlanInput, add_duration},
        nodegroup::rollout::read_recommended_release,
        sub_plan::SubPlan,
    },
};
use jiff::{SignedDuration, tz::TimeZone};

const EXPIRY_WARNING_PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);
/// ekspool cannot see whether the group was added, so the warning is limited to new node groups.
const PROXY_GROUP_WARNING_PERIOD: SignedDuration = SignedDuration::from_hours(24);

/// A failed read omits its warning.
pub fn plan_ami_warnings(input: &PlanInput, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        let Some(release) = &nodegroup.release else { return Ok(()) };
        if nodegroup.has_custom_ami() {
            let warning_end = nodegroup.created_at.map(|time| add_duration(time, PROXY_GROUP_WARNING_PERIOD));
            return report_custom_ami(plan, input, release, warning_end.is_some_and(|end| input.now < end));
        }
        if let Some(warning) = check_expiry(input, release)
            && let (Some(ami_type), Some(version)) = (nodegroup.known_ami_type(), nodegroup.version)
            && ignore_blocked(read_recommended_release(input, ami_type, version))?.flatten().as_ref() != Some(release)
        {
            plan.add_diagnostic(warning);
        }
        Ok(())
    })
}

/// The Windows warnings of a node group that is yet to be created. `image_id` is its custom AMI.
pub fn report_new_ami(
    plan: &mut SubPlan,
    input: &PlanInput,
    request: &CreateNodegroupRequest,
    image_id: Option<&str>,
) -> PlanResult {
    plan.diagnostics.extend(request.release.as_deref().and_then(|release| check_expiry(input, release)));
    image_id.map_or(Ok(()), |id| report_custom_ami(plan, input, id, true))
}

fn report_custom_ami(plan: &mut SubPlan, input: &PlanInput, image_id: &str, is_new: bool) -> PlanResult {
    if !image_id.starts_with("ami-") {
        return Ok(());
    }
    let image = ignore_blocked(input.observed.image(image_id.to_owned()))?.and_then(Option::as_ref);
    let Some(image) = image.filter(|image| image.windows) else { return Ok(()) };
    if image.is_published_by_eks() {
        plan.diagnostics.extend(check_expiry(input, &image.name));
    }
    // AMI-7: with a custom AMI, EKS does not add the node role to the group that kube-proxy needs on Windows.
    if is_new {
        plan.add_diagnostic(Reason::NetworkSuspect.with_message(format!(
            "image {image_id} is a custom Windows AMI, so DNS works only if the node role is in the group \
             eks:kube-proxy-windows: add that to the aws-auth ConfigMap, or use an EC2_WINDOWS access entry"
        )));
    }
    Ok(())
}

/// Whether `release` is a Windows release that AWS has made private (AMI-12).
pub fn has_expired(input: &PlanInput, release: &str) -> bool {
    find_windows_expiry(release).is_some_and(|expiry| expiry <= TimeZone::UTC.to_datetime(input.now).date())
}

fn check_expiry(input: &PlanInput, name: &str) -> Option<Diagnostic> {
    let expiry = find_windows_expiry(name)?;
    let is_near = expiry <= TimeZone::UTC.to_datetime(add_duration(input.now, EXPIRY_WARNING_PERIOD)).date();
    is_near.then(|| {
        Reason::AmiExpiring.with_message(format!(
            "new nodes cannot launch from Windows AMI {name} after {expiry}, four months from its release: select a \
             newer AMI, or set spec.rollout.amiUpdates to Automatic"
        ))
    })
}
