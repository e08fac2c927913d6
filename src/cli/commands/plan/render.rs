//! The text output of `ekspool plan`.

use super::{
    describe::{describe_action, format_totals, list_details},
    pool_plan::PoolPlan,
};
use crate::cli::output::LineBuffer;

/// Several unchanged pools that have no diagnostic share one line, unless `show_unchanged` is set.
pub fn render_plans(plans: &[PoolPlan], show_unchanged: bool) -> LineBuffer {
    let is_collapsible = |plan: &PoolPlan| !show_unchanged && plan.is_unchanged() && plan.diagnostics.is_empty();
    let collapsible_count = plans.iter().filter(|plan| is_collapsible(plan)).count();
    let should_collapse = collapsible_count > 1;
    let mut lines = LineBuffer::default();
    for plan in plans.iter().filter(|plan| !(should_collapse && is_collapsible(plan))) {
        let (color, action) = describe_action(plan);
        lines.push_colored_line(color, format_args!("{}/{}: {action}", plan.namespace, plan.name));
        for (color, detail) in list_details(plan) {
            lines.push_colored_line(color, format_args!("  {detail}"));
        }
    }
    if should_collapse {
        lines.push_line(format_args!("{collapsible_count} pools: no change (--show-unchanged lists them)"));
    }
    lines.push_line(format_totals(plans));
    lines
}
