//! Why a rollout or a replacement starts, for the history and for the `DriftRepaired` Event.

use crate::{
    api::history::RolloutCause,
    model::{desired::DesiredNodegroup, mutation::FieldChange, nodegroup::Nodegroup},
    plan::{conditions::truncate, input::PlanInput},
    util::text::format_count,
};

/// The history stores ten causes in the pool's status, so each is bounded.
const MAX_CHANGES: usize = 12;
const MAX_CHANGE_LENGTH: usize = 200;

pub fn describe_cause(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
    changes: &[FieldChange],
) -> RolloutCause {
    let (listed, omitted) = changes.split_at(changes.len().min(MAX_CHANGES));
    let mut descriptions: Vec<_> = listed.iter().map(format_bounded_change).collect();
    if !omitted.is_empty() {
        descriptions.push(format!("and {}", format_count(omitted.len(), "more change")));
    }
    let repairs_drift = changes.iter().any(|change| reverts_outside_update(input, desired, nodegroup, change));
    RolloutCause { changes: descriptions, repairs_drift: repairs_drift.then_some(true) }
}

fn format_bounded_change(change: &FieldChange) -> String {
    let text = change.to_string();
    if text.len() > MAX_CHANGE_LENGTH { format!("{}...", truncate(&text, MAX_CHANGE_LENGTH)) } else { text }
}

/// An unchanged spec is not enough to tell: a followed template version or AMI also starts a rollout without an edit.
fn reverts_outside_update(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    nodegroup: &Nodegroup,
    change: &FieldChange,
) -> bool {
    let Some(synced) = &input.status.synced_nodes else { return false };
    let running_version = nodegroup.template.as_ref().map(|template| template.version);
    let is_spec_unchanged = input.status.synced.as_ref() == Some(&desired.digest);
    match change.field.as_str() {
        "releaseVersion" => synced.release_version.is_some() && change.to.as_str() == synced.release_version.as_deref(),
        _ if running_version == synced.template_version => false,
        "launchTemplate.version" => is_spec_unchanged || change.to.as_i64() == synced.template_version,
        field => is_spec_unchanged && field.starts_with("launchTemplate."),
    }
}
