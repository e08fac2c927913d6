//! The details of one pool in `ekspool status`.

use super::{
    replacement::{format_blocking_pod, format_replacement},
    summary::Summary,
};
use crate::{
    api::{
        binding::BoundTemplate,
        object::Pool,
        status::{AvailableUpdates, ConditionType, UpdateRecord},
    },
    cli::output::LineBuffer,
    util::text::join_items,
};
use std::fmt::Display;

const LABEL_WIDTH: usize = 14;

pub fn format_optional(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// `assignment` is between an update's kind and its value, and `separator` between updates.
pub fn format_available_updates(available: &AvailableUpdates, assignment: &str, separator: &str) -> String {
    let ami = available.ami.as_ref().map(|ami| format!("AMI{assignment}{ami}"));
    let template = available.template_version.map(|version| format!("template{assignment}{version}"));
    join_items(ami.into_iter().chain(template), separator)
}

fn format_row(label: &str, value: impl Display) -> String {
    format!("{:<LABEL_WIDTH$}{value}", format!("{label}:"))
}

pub fn render_details(pool: &Pool, summary: &Summary) -> LineBuffer {
    let status = &pool.status;
    let mut lines = LineBuffer::default();
    lines.push_line(format_row("Pool", &pool.key));
    lines.push_colored_line(summary.color(), format_row("State", summary.format_state_with_message()));
    let mut push_row = |label: &str, value: String| lines.push_line(format_row(label, value));
    if let Some(nodegroup) = &status.nodegroup {
        let cluster = format_optional(summary.cluster);
        push_row("Node group", format!("{} in cluster {cluster}, {}", nodegroup.name, nodegroup.state));
        let [current, desired, min, max] =
            [status.replicas, nodegroup.desired_size, nodegroup.min_size, nodegroup.max_size].map(format_optional);
        push_row("Nodes", format!("{current} of {desired} (min {min}, max {max})"));
        push_row("Size control", format_optional(status.size_control));
        let [version, ami_type, release] = [&nodegroup.version, &nodegroup.ami_type, &nodegroup.release_version]
            .map(|value| format_optional(value.as_ref()));
        push_row("Image", format!("Kubernetes {version}, {ami_type}, {release}"));
        let issues = &nodegroup.health_issues;
        push_row("Health", if issues.is_empty() { "no issues".into() } else { join_items(issues, "; ") });
    }
    if let Some(id) = &status.launch_template_id {
        let is_byo = pool.binding().is_some_and(|binding| matches!(binding.template, BoundTemplate::Byo { .. }));
        let mode = if is_byo { "user-provided" } else { "managed" };
        let version = format_optional(status.launch_template_version.as_ref());
        push_row("Template", format!("{id} version {version} ({mode})"));
    }
    if let Some(replacement) = &status.replacement {
        let since = replacement.since.map(|since| format!(", since {since:.0}")).unwrap_or_default();
        let label = if replacement.to.is_some() { "Replacement" } else { "Drain" };
        push_row(label, format!("{}{since}", format_replacement(replacement)));
        for blocking_pod in &replacement.blocking_pods {
            push_row("Blocked by", format_blocking_pod(blocking_pod));
        }
    }
    if let Some(pending) = &status.pending {
        let until = pending.until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
        push_row("Pending", format!("rollout to {} ({}{until})", pending.target, pending.reason));
        for change in &pending.changes {
            push_row("Change", change.clone());
        }
    }
    if let Some(rollout) = &status.update {
        push_row("Last rollout", format_update(rollout));
    }
    if let Some(update) = &status.config_update
        && update.closed.is_none()
    {
        push_row("Last update", format_update(update));
    }
    if let Some(available) = &status.available {
        push_row("Available", format_available_updates(available, " ", ", "));
    }
    for condition_type in [ConditionType::Warning, ConditionType::Unapplied] {
        if let Some(condition) = status.find_true_condition(condition_type)
            && let Some(message) = &condition.message
        {
            push_row(condition_type.as_ref(), message.clone());
        }
    }
    push_row("Next", summary.next_step.as_deref().unwrap_or(summary.phase.default_next_step()).to_owned());
    lines
}

fn format_update(update: &UpdateRecord) -> String {
    let result = format!("to {}, {} on attempt {}", update.target, update.state, update.attempts);
    if update.errors.is_empty() { result } else { format!("{result}: {}", join_items(&update.errors, "; ")) }
}
