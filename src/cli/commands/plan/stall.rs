//! Distinguishes a pool that was stalled before from one that the manifests stall.

use super::spec_diff::SpecDiff;
use crate::{
    api::{diagnostic::Diagnostic, object::Pool, status::ConditionType},
    cli::dry_run::DryRun,
    validation::impact::Impact,
};

/// Whether the manifests change what the node group should be, through the pool or through one of its parents.
pub fn is_edited(pool: &Pool, dry_run: &DryRun, diff: &SpecDiff) -> bool {
    let digests = dry_run.desired.as_ref().zip(pool.status.observed_parents.as_ref());
    !diff.settings.is_empty() || digests.is_some_and(|(desired, observed)| desired.parents_digest != *observed)
}

/// Whether the pool's status already reports each of `causes`, and none of them blocks an edit in the manifests.
pub fn is_unrelated_stall(pool: &Pool, dry_run: &DryRun, diff: &SpecDiff, causes: &[&Diagnostic]) -> bool {
    let Some(stalled) = pool.status.find_true_condition(ConditionType::Stalled) else { return false };
    let message = stalled.message.as_deref().unwrap_or_default();
    let is_reported = |cause: &&Diagnostic| message.contains(&cause.to_string());
    if is_edited(pool, dry_run, diff) {
        let is_applied = !dry_run.report.in_place_changes.is_empty()
            && diff.settings.iter().all(|(_, impact)| *impact == Impact::InPlace);
        return is_applied && causes.iter().all(is_reported);
    }
    // A message can quote AWS state that is newer than the status. Admission errors have no desired state.
    let has_same_reason =
        |cause: &Diagnostic| dry_run.desired.is_some() && stalled.parse_reason() == Some(cause.reason);
    causes.iter().all(|cause| is_reported(cause) || has_same_reason(cause))
}
