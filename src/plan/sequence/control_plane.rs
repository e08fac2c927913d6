//! `spec.rollout.kubernetesUpdates`.

use super::membership::{is_member, report_source};
use crate::{
    api::sequence_membership::{FollowedVersion, SourceStatus, VersionAlias},
    model::{desired::DesiredNodegroup, nodegroup::Nodegroup, observed::PlanResult},
    plan::{input::PlanInput, sub_plan::SubPlan},
};

/// `desired` with the cluster's Kubernetes version, if the pool follows that.
///
/// A failed read blocks the whole plan: without the version, a pending upgrade would look reverted.
pub fn follow_control_plane(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: Option<&Nodegroup>,
) -> PlanResult<Option<DesiredNodegroup>> {
    if !desired.rollout.follows_control_plane {
        return Ok(None);
    }
    let cluster = input.observed.cluster(input.binding.location.cluster.clone())?;
    let Some(version) = cluster.as_ref().and_then(|cluster| cluster.version) else { return Ok(None) };
    if is_member(input)? {
        let running = nodegroup.and_then(|nodegroup| nodegroup.version).map(String::from);
        let followed =
            FollowedVersion { alias: VersionAlias::ControlPlane, resolved: version.into(), target: version.into() };
        report_source(plan, SourceStatus { name: "Kubernetes".into(), running, followed: Some(followed) });
    }
    // The cached cluster may be older than a node group that was upgraded out of band.
    let kubernetes = Some(version).max(nodegroup.and_then(|nodegroup| nodegroup.version));
    Ok(Some(DesiredNodegroup { kubernetes, ..desired.clone() }))
}
