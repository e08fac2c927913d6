//! The wording of a plan, which the text and the Markdown output share.

use super::pool_plan::{ADOPTION_FIELD, Action, PlannedChange, PlannedReplacement, PoolPlan, USER_DATA_FIELD};
use crate::{
    api::diagnostic::Severity,
    cli::output::Color,
    util::{
        json,
        text::{format_count, join_items},
    },
};
use serde_json::Value;

pub fn describe_action(plan: &PoolPlan) -> (Color, String) {
    let nodes = format_count(plan.node_count, "node");
    let (color, action) = match plan.action {
        Action::Create if plan.node_count == 0 => (Color::Green, "create".into()),
        Action::Create => (Color::Green, format!("create {nodes}")),
        Action::Update => (Color::Green, "update in place".into()),
        Action::Replace => (Color::Yellow, format!("replace {nodes}")),
        Action::Delete => (Color::Red, format!("delete {nodes}")),
        Action::Release => (Color::Yellow, "delete the pool, keep its node group".into()),
        Action::Rejected => (Color::Red, "rejected".into()),
        Action::None if plan.partial => (Color::Yellow, "no change yet".into()),
        Action::None => (Color::Default, "no change".into()),
    };
    let stall_marker = if plan.already_stalled { " (already stalled)" } else { "" };
    let partial_marker = if plan.partial { " (partial)" } else { "" };
    (color, format!("{action}{stall_marker}{partial_marker}"))
}

/// The lines below a pool's action. They are not escaped.
pub fn list_details(plan: &PoolPlan) -> Vec<(Color, String)> {
    let mut lines = Vec::new();
    lines.extend(plan.pruned_object.as_ref().map(|object| format!("{object} is not in the manifests, and is pruned")));
    lines.extend(plan.release_cause.as_ref().map(|cause| format!("the node group stays in EKS, because {cause}")));
    lines.extend(plan.replacement.as_ref().map(|replacement| describe_replacement(replacement, plan)));
    lines.extend(plan.changes.iter().map(|change| describe_change(change, plan)));
    let mut lines: Vec<_> = lines.into_iter().map(|line| (Color::Default, line)).collect();
    lines.extend(plan.diagnostics.iter().map(|diagnostic| {
        let text = format!("{}: {diagnostic}", diagnostic.reason);
        match diagnostic.severity() {
            Severity::Stalled => (Color::Red, text),
            Severity::Warning => (Color::Yellow, format!("warning: {text}")),
            Severity::Waiting => (Color::Default, text),
        }
    }));
    if plan.partial {
        lines.push((Color::Yellow, "this plan is partial: more changes may appear when the pool stops waiting".into()));
    }
    let user_data_diff = plan.user_data_diff.iter().flat_map(|diff| diff.lines());
    lines.extend(user_data_diff.map(|line| (Color::Default, format!("  {line}"))));
    lines
}

fn describe_replacement(replacement: &PlannedReplacement, plan: &PoolPlan) -> String {
    let PlannedReplacement { from, to, .. } = replacement;
    if replacement.is_rollback {
        return format!(
            "rolls back the replacement in progress: node group {from} is drained and deleted, and {to} stays"
        );
    }
    let verb = if plan.action == Action::Replace { "replaces" } else { "would replace" };
    let peak = replacement.peak_node_count.map(|count| format!(", with {} at the peak", format_count(count, "node")));
    format!("{verb} node group {from} with {to}{}", peak.unwrap_or_default())
}

fn describe_change(planned: &PlannedChange, plan: &PoolPlan) -> String {
    let (change, field) = (&planned.change, planned.change.field.as_str());
    let [from, to] = [&change.from, &change.to].map(|value| format_value(field, value));
    let description = match field {
        ADOPTION_FIELD => return format!("adopts the existing node group {to}"),
        _ if plan.action == Action::Create && (planned.is_policy || json::is_blank(&change.from)) => {
            return format!("{field}: {to}");
        }
        USER_DATA_FIELD => format!("{field}: changed"),
        _ => format!("{field}: {from} -> {to}"),
    };
    let marker = match plan.action {
        _ if planned.is_policy => " (policy)",
        _ if planned.replaces_nodes && plan.already_stalled => " (blocked)",
        Action::Replace | Action::Rejected if !planned.replaces_nodes => " (in place)",
        _ => "",
    };
    format!("{description}{marker}")
}

/// Compact JSON, without the quotes of a string that cannot be mistaken for anything else.
fn format_value(field: &str, value: &Value) -> String {
    let is_plain_character = |character: char| character.is_alphanumeric() || " _.:=+-@/$".contains(character);
    // An empty label or tag differs from an absent one.
    let is_map_entry = field.ends_with(']');
    match value {
        Value::String(text) if !text.is_empty() && text.trim() == text && text.chars().all(is_plain_character) => {
            text.clone()
        }
        Value::String(_) if is_map_entry => value.to_string(),
        blank if json::is_blank(blank) => "(none)".into(),
        _ => value.to_string(),
    }
}

pub fn format_totals(plans: &[PoolPlan]) -> String {
    let count_plans = |predicate: fn(&PoolPlan) -> bool| plans.iter().filter(|plan| predicate(plan)).count();
    let select_plans = |action| plans.iter().filter(move |plan| plan.action == action);
    let count_nodes =
        |action| format_count(select_plans(action).map(|plan| i64::from(plan.node_count)).sum::<i64>(), "node");
    let format_if_any = |count: usize, label: &str| (count > 0).then(|| format!("{count} {label}"));
    let totals = [
        Some(format!("{} to create", select_plans(Action::Create).count())),
        Some(format!("{} to update in place", select_plans(Action::Update).count())),
        Some(format!("{} to roll out ({})", select_plans(Action::Replace).count(), count_nodes(Action::Replace))),
        format_if_any(select_plans(Action::Delete).count(), &format!("to delete ({})", count_nodes(Action::Delete))),
        format_if_any(select_plans(Action::Release).count(), "to release"),
        Some(format!("{} rejected", select_plans(Action::Rejected).count())),
        Some(format!("{} unchanged", select_plans(Action::None).count())),
    ];
    let remarks = [
        format_if_any(count_plans(|plan| plan.already_stalled), "already stalled."),
        format_if_any(count_plans(|plan| plan.partial), "with a partial plan."),
    ];
    let sentence = format!("Pools: {}.", join_items(totals.into_iter().flatten(), ", "));
    join_items(std::iter::once(sentence).chain(remarks.into_iter().flatten()), " ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn values_are_json_except_for_plain_strings() {
        for (field, value, expected) in [
            ("version", json!("1.34"), "1.34"),
            ("taints", json!("a=b:NoSchedule c=:NoExecute"), "a=b:NoSchedule c=:NoExecute"),
            ("taints", json!(""), "(none)"),
            ("tags[a]", json!(""), r#""""#),
            ("tags[a]", json!(null), "(none)"),
            ("tags[a]", json!("(none)"), r#""(none)""#),
            ("tags[a]", json!("a -> b\n\u{1b}"), r#""a -> b\n\u001b""#),
            ("launchTemplate.Placement", json!({"Tenancy": "host"}), r#"{"Tenancy":"host"}"#),
        ] {
            assert_eq!(format_value(field, &value), expected);
        }
    }
}
