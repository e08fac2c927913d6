//! `ekspool plan -o markdown`, for a pull request.
//!
//! All text from users and AWS is in code blocks, where markup, HTML, mentions and links have no effect. Only pool names,
//! whose syntax has been validated, appear outside them.

use super::{
    describe::{describe_action, format_totals, list_details},
    pool_plan::{Action, PoolPlan},
};
use crate::util::text::{escape_to_one_line, format_count, join_items};

const MIN_FENCE_LENGTH: usize = 3;

/// `errors` are included, so that a plan that lacks a pool does not look complete.
pub fn render_markdown(plans: &[PoolPlan], errors: &[String]) -> String {
    let mut blocks = vec!["## ekspool plan".to_owned(), format_totals(plans)];
    if !errors.is_empty() {
        blocks.push(format!("### The plan is incomplete: {}", format_count(errors.len(), "error")));
        blocks.push(format_code_block(errors.iter().cloned()));
    }
    let (unchanged, mut changed): (Vec<_>, Vec<_>) = plans.iter().partition(|plan| plan.is_unchanged());
    changed.sort_by_key(|plan| get_review_order(plan.action));
    for plan in changed {
        blocks.push(format!("### `{}/{}`: {}", plan.namespace, plan.name, describe_action(plan).1));
        let details = list_details(plan);
        if !details.is_empty() {
            blocks.push(format_code_block(details.into_iter().map(|(_, line)| line)));
        }
    }
    if !unchanged.is_empty() {
        blocks.push(format!("<details><summary>{}</summary>", format_count(unchanged.len(), "unchanged pool")));
        blocks.push(format_code_block(unchanged.into_iter().flat_map(list_unchanged_lines)));
        blocks.push("</details>".into());
    }
    join_items(blocks, "\n\n") + "\n"
}

/// The most disruptive actions come first.
fn get_review_order(action: Action) -> u8 {
    match action {
        Action::Rejected => 0,
        Action::Delete => 1,
        Action::Replace => 2,
        Action::Release => 3,
        Action::Update => 4,
        Action::Create => 5,
        Action::None => 6,
    }
}

fn list_unchanged_lines(plan: &PoolPlan) -> impl Iterator<Item = String> {
    let details = list_details(plan).into_iter().map(|(_, line)| format!("  {line}"));
    std::iter::once(format!("{}/{}", plan.namespace, plan.name)).chain(details)
}

/// The fence is longer than any run of backticks in `lines`, so no line can close the block.
fn format_code_block(lines: impl Iterator<Item = String>) -> String {
    let text = join_items(lines.map(|line| escape_to_one_line(&line)), "\n");
    let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(MIN_FENCE_LENGTH.max(longest_run + 1));
    format!("{fence}text\n{text}\n{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::kind::Kind, cli::commands::plan::pool_plan::PlannedChange, model::mutation::FieldChange};

    #[test]
    fn user_text_cannot_leave_its_code_block() {
        let build_plan = |name, action| PoolPlan::new(&Kind::Pool.key("default", name), action);
        let mut update = build_plan("api", Action::Update);
        update.changes.push(PlannedChange::in_place(FieldChange::new("tags[\n````\n@all]", (), "<img src=x>")));
        let plans = [update, build_plan("idle", Action::None), build_plan("old", Action::Delete)];
        let expected = r#"## ekspool plan

Pools: 0 to create, 1 to update in place, 0 to roll out (0 nodes), 1 to delete (0 nodes), 0 rejected, 1 unchanged.

### The plan is incomplete: 1 error

````text
denied\r```
````

### `default/old`: delete 0 nodes

### `default/api`: update in place

`````text
tags[\n````\n@all]: (none) -> "<img src=x>"
`````

<details><summary>1 unchanged pool</summary>

```text
default/idle
```

</details>
"#;
        assert_eq!(render_markdown(&plans, &["denied\r```".into()]), expected);
    }
}
