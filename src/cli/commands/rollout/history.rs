//! `ekspool rollout history`.

use crate::{
    api::history::HistoryEntry,
    cli::{
        connection::NamespaceArgs,
        output::{self, Format, LineBuffer},
    },
    util::text::{format_count, join_items},
};
use jiff::SignedDuration;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Name of the pool
    name: String,
    /// Print the history in a machine-readable format
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    namespace_args: NamespaceArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let pool = args.namespace_args.connect().await?.get_managed_pool(&args.name).await?;
    let history = &pool.status.history;
    match args.output {
        Some(format) => output::print_serialized(format, history)?,
        None if history.is_empty() => output::print_to_stderr(format_args!("Pool {} has no rollouts.", pool.key)),
        None => {
            let mut lines = LineBuffer::default();
            for (index, entry) in history.iter().enumerate() {
                if index > 0 {
                    lines.push_line("");
                }
                render_entry(&mut lines, entry);
            }
            lines.print()?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn render_entry(lines: &mut LineBuffer, entry: &HistoryEntry) {
    lines.push_line(format_args!("{}. {} to {}", entry.revision, entry.method, entry.target));
    let mut push_row = |label: &str, value: String| lines.push_line(format_args!("   {label:<10}{value}"));
    push_row("Result:", format_result(entry));
    push_row("Started:", format!("{:.0}", entry.started_at));
    if let Some(finished_at) = entry.finished_at {
        let duration = SignedDuration::from_secs(finished_at.as_second() - entry.started_at.as_second());
        push_row("Finished:", format!("{finished_at:.0} (after {duration:#})"));
    }
    if let Some(trigger) = entry.trigger {
        push_row("Trigger:", trigger.to_string());
    }
    if !entry.editors.is_empty() {
        push_row("Editors:", join_items(&entry.editors, ", "));
    }
    for change in &entry.changes {
        push_row("Change:", change.clone());
    }
    if let Some(message) = &entry.message {
        push_row("Error:", message.clone());
    }
}

fn format_result(entry: &HistoryEntry) -> String {
    let parts = [
        Some(entry.result.to_string()),
        entry.attempts.filter(|count| *count > 1).map(|count| format_count(count, "attempt")),
        (entry.forced == Some(true)).then(|| "forced".to_owned()),
    ];
    join_items(parts.into_iter().flatten(), ", ")
}
