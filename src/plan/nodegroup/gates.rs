//! When a rollout that has passed preflight may start.

use super::{
    attempts::{self, Wait},
    target::UpdateTarget,
};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        status::{PendingRollout, UpdateRecord},
    },
    model::{
        desired::{ByoVersion, DesiredNodegroup, DesiredTemplate},
        nodegroup::{Nodegroup, TemplateVersionId},
        observed::PlanResult,
    },
    plan::{
        input::{PlanInput, add_duration},
        sequence,
        sub_plan::SubPlan,
    },
    util::text::join_items,
};

/// ST-3: EKS rejects a version update for any health issue but the first four. Only an update can correct
/// `AmiIdNotFound`, so that one is sent too, and EKS's answer is reported.
const TOLERATED_ISSUES: [&str; 5] = [
    "AsgInstanceLaunchFailures",
    "InstanceLimitExceeded",
    "InsufficientFreeAddresses",
    "ClusterUnreachable",
    "AmiIdNotFound",
];

/// The gates that depend on this pool alone. `config_wait` is why an in-place update is delayed.
pub fn check_pool_gates(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
    target: &UpdateTarget,
    pending: &PendingRollout,
    config_wait: Option<Diagnostic>,
) -> Result<UpdateRecord, Wait> {
    if let Some(running) = attempts::find_running_update(input, nodegroup) {
        return Err(running.into());
    }
    let last = input.report.rollout.as_ref();
    let attempt = attempts::start_attempt(input, last, target)?;
    check_schedule(input, desired, pending, last.is_some_and(|last| attempts::is_attempt_at(last, target)))?;
    // A rollout that started first would delay a new size until it ends.
    if let Some(cause) = config_wait {
        return Err(cause.into());
    }
    let blocking_issues: Vec<_> =
        nodegroup.issues.iter().filter(|issue| !TOLERATED_ISSUES.contains(&issue.code.as_str())).collect();
    if !blocking_issues.is_empty() {
        let message = format!(
            "the rollout to {} waits for node group {} to be healthy: {}",
            pending.target,
            nodegroup.name,
            join_items(blocking_issues, "; ")
        );
        return Err(Reason::Unhealthy.with_message(message).into());
    }
    Ok(attempt)
}

/// `spec.rollout.hold`, `spec.rollout.window` and the settle period, which a retry skips.
pub fn check_schedule(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    pending: &PendingRollout,
    is_retry: bool,
) -> Result<(), Wait> {
    let wait = |reason: Reason, detail: String, until| {
        Err(Wait { cause: reason.with_message(format!("the rollout to {} {detail}", pending.target)), until })
    };
    if desired.rollout.hold {
        return wait(Reason::Held, "is paused by spec.rollout.hold".into(), None);
    }
    if let Some(opening) = desired.rollout.window.as_ref().and_then(|window| window.find_next_opening(input.now)) {
        let detail = format!("waits for spec.rollout.window, which opens at {opening}");
        return wait(Reason::OutsideWindow, detail, Some(opening));
    }
    let settled_at = add_duration(pending.since, input.policy.settle);
    if input.now < settled_at && !is_retry {
        return wait(Reason::Settling, format!("waits {:#} for further edits", input.policy.settle), Some(settled_at));
    }
    Ok(())
}

/// The sequences, the canary and the rollout limit. Of the pools that follow a launch template, one tries a new version
/// first. The sequences come before that, so that it is a pool of their first stage.
pub fn check_fleet_gates(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    pending: &PendingRollout,
    version: Option<TemplateVersionId>,
) -> PlanResult<Option<Diagnostic>> {
    if let Some(cause) = sequence::check_stage_gate(plan, input, pending)? {
        return Ok(Some(cause));
    }
    if let (DesiredTemplate::Byo { version: ByoVersion::Follow(_), .. }, Some(version)) = (&desired.template, version) {
        let canary = input.observed.canary_status(version.clone())?;
        if let Some(pool) = &canary.failed_pool {
            let advice = "publish a working version, or pin this one with spec.awsLaunchTemplate.versionNumber";
            let message = format!("the nodes of pool {pool} did not join the cluster on {version}: {advice}");
            return Ok(Some(Reason::VersionFailedElsewhere.with_message(message)));
        }
        if !canary.is_proven
            && let Some(pool) = &canary.rolling_pool
        {
            return Ok(Some(Reason::WaitingForCanary.with_message(format!("pool {pool} is trying {version} first"))));
        }
    }
    let limit = input.policy.max_rollouts_per_cluster;
    if *input.observed.running_rollout_count(())? < limit {
        return Ok(None);
    }
    let cluster = &input.binding.location.cluster;
    let message = format!("the rollout waits: EKS cluster {cluster} has reached --max-rolls-per-cluster, {limit}");
    Ok(Some(Reason::RollLimit.with_message(message)))
}
