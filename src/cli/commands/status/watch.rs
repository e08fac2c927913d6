//! `ekspool status --watch`.

use super::{
    replacement::{format_blocking_pod, format_replacement},
    summary::{Phase, Summary},
};
use crate::{
    api::{kind::Kind, object::Pool},
    cli::output::{self, LineBuffer},
    k8s::client::{ApiClient, into_json},
    util::text::escape_to_one_line,
};
use anyhow::bail;
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use kube::runtime::{WatchStreamExt, watcher};
use std::{
    io::{IsTerminal, stderr},
    process::ExitCode,
    time::Duration,
};

pub const MAX_CONSECUTIVE_WATCH_ERRORS: u32 = 5;
/// Parents are polled, because an edit that is reverted before the operator sees it causes no event for the pool.
pub const PARENT_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Prints each change of state until the pool is up to date, stalled, degraded or waiting for promotion.
pub async fn watch_pool(client: &ApiClient, pool: &Pool) -> anyhow::Result<ExitCode> {
    let key = &pool.key;
    let api = client.api(Kind::Pool, &Kind::Pool.resource().version, &key.namespace);
    let mut events = watcher::watch_object(api, &key.name).default_backoff().boxed();
    let mut display = ProgressDisplay::default();
    let mut error_count = 0;
    let mut pool = pool.clone();
    loop {
        if let Ok(event) = tokio::time::timeout(PARENT_POLL_INTERVAL, events.next()).await {
            match event {
                Some(Ok(Some(object))) => {
                    pool = Pool::from_json(Kind::Pool, &into_json(object));
                    error_count = 0;
                }
                Some(Ok(None)) => bail!("pool {key} was deleted"),
                Some(Err(_)) if error_count < MAX_CONSECUTIVE_WATCH_ERRORS => error_count += 1,
                Some(Err(error)) => bail!("cannot watch pool {key}: {}", output::format_error_chain(&error.into())),
                None => bail!("the watch on pool {key} was closed"),
            }
        }
        let summary = Summary::from_pool_and_parents(&pool, client).await;
        display.update(&summary)?;
        if summary.phase == Phase::RunByCapa {
            bail!("pool {key} is managed by CAPA, which does not report rollouts in the status");
        }
        if let Some(exit_code) = summary.get_exit_code() {
            return Ok(exit_code.into());
        }
    }
}

fn list_replacement_details(summary: &Summary) -> Vec<String> {
    let Some(replacement) = &summary.status.replacement else { return Vec::new() };
    let blocking_pods = replacement.blocking_pods.iter().map(|pod| format!("blocked by {}", format_blocking_pod(pod)));
    std::iter::once(format_replacement(replacement)).chain(blocking_pods).collect()
}

/// Shows a progress bar during a rollout on a terminal, and otherwise one line for each new state.
#[derive(Default)]
struct ProgressDisplay {
    bar: Option<ProgressBar>,
    last_state: Option<(String, Vec<String>)>,
}

impl ProgressDisplay {
    fn update(&mut self, summary: &Summary) -> anyhow::Result<()> {
        if summary.phase == Phase::Progressing
            && stderr().is_terminal()
            && let Some((replaced, total)) = summary.get_rollout_progress()
        {
            let style = ProgressStyle::with_template("{bar:30} {pos}/{len} nodes replaced, target: {wide_msg}")?;
            let bar = self.bar.get_or_insert_with(|| ProgressBar::new(total.unsigned_abs().into()).with_style(style));
            let target = summary.status.running_rollout().map_or("", |rollout| &rollout.target);
            bar.set_message(escape_to_one_line(target));
            bar.set_position(replaced.unsigned_abs().into());
            return Ok(());
        }
        let state = (summary.format_state_with_message(), list_replacement_details(summary));
        // `Unobserved` recurs briefly after each write, so it is printed only as the first state.
        let is_transient = summary.phase == Phase::Unobserved && self.last_state.is_some();
        if is_transient || self.last_state.as_ref() == Some(&state) {
            return Ok(());
        }
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
        let mut lines = LineBuffer::default();
        let (headline, details) = &state;
        lines.push_colored_line(summary.color(), format_args!("{}/{}: {headline}", summary.namespace, summary.name));
        for detail in details {
            lines.push_line(format_args!("  {detail}"));
        }
        self.last_state = Some(state);
        Ok(lines.print()?)
    }
}
