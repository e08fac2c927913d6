//! `ekspool status --watch` for many pools.

use super::{
    selection::SelectionArgs,
    summary::{Outcome, Phase, Summary},
    watch::{MAX_CONSECUTIVE_WATCH_ERRORS, PARENT_POLL_INTERVAL},
};
use crate::{
    api::{
        diagnostic::Reason,
        kind::{Kind, ObjectKey},
        object::Pool,
    },
    cli::{
        aws_session::MAX_CONCURRENT_TASKS,
        connection::KubeSession,
        dry_run::Overlay,
        output::{self, LineBuffer},
    },
    k8s::client::{ApiClient, into_json},
    resolve::has_unobserved_parent_edit,
    util::text::{format_count, join_items},
};
use anyhow::{bail, ensure};
use futures::{StreamExt, stream};
use kube::{
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use std::{
    collections::{BTreeMap, HashSet},
    process::ExitCode,
};

const MAX_EVENTS_PER_BATCH: usize = 1000;
const MAX_NAMES_IN_MESSAGE: usize = 10;
/// These waits can depend on a failed pool or on a person, so they do not delay the report of a failure.
const GATE_REASONS: [Reason; 4] = [Reason::WaitingForStage, Reason::Held, Reason::OutsideWindow, Reason::Paused];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Progress {
    Finished(Outcome),
    Gated,
    Running,
}

struct WatchedPool {
    pool: Pool,
    progress: Progress,
    /// The state that was last printed.
    state: String,
}

#[derive(Default)]
pub struct FleetWatch {
    pools: BTreeMap<ObjectKey, WatchedPool>,
    /// The pools of a list that is not complete yet.
    relisted: Option<Vec<Pool>>,
    has_listed: bool,
    has_seen_pool: bool,
    has_warned_about_parents: bool,
}

impl FleetWatch {
    /// Prints each change of state until no selected pool makes progress.
    pub async fn run(&mut self, session: &KubeSession, selection: &SelectionArgs) -> anyhow::Result<ExitCode> {
        let namespace = selection.get_namespace(session).unwrap_or_default();
        let api = session.client.api(Kind::Pool, &Kind::Pool.resource().version, namespace);
        let config = watcher::Config::default().labels_from(&selection.selector.clone().unwrap_or_default());
        let mut batches = watcher(api, config).default_backoff().ready_chunks(MAX_EVENTS_PER_BATCH).boxed();
        let mut error_count = 0;
        loop {
            let events = match tokio::time::timeout(PARENT_POLL_INTERVAL, batches.next()).await {
                Ok(Some(events)) => events,
                Ok(None) => bail!("the watch on the pools was closed"),
                Err(_) => Vec::new(),
            };
            let mut lines = LineBuffer::default();
            for event in events {
                match event {
                    Ok(event) => {
                        // A failing list is preceded by an `Init` event each time.
                        if !matches!(event, watcher::Event::Init) {
                            error_count = 0;
                        }
                        self.apply_event(event, selection, &mut lines);
                        let is_empty_selection = self.has_listed && !self.has_seen_pool;
                        ensure!(!is_empty_selection, selection.describe_empty_result(session));
                    }
                    Err(_) if self.has_listed && error_count < MAX_CONSECUTIVE_WATCH_ERRORS => error_count += 1,
                    Err(error) => bail!("cannot watch pools: {}", output::format_error_chain(&error.into())),
                }
            }
            lines.print()?;
            if self.has_listed
                && self.relisted.is_none()
                && let Some(outcome) = combine_progress(self.pools.values().map(|watched| watched.progress))
                && !self.has_unobserved_parent_edits(&session.client).await
            {
                output::print(&format!("{}\n", self.format_totals()))?;
                return Ok(outcome.exit_code().into());
            }
        }
    }

    /// For the message after a timeout.
    pub fn describe_unfinished_pools(&self) -> String {
        let is_unfinished = |watched: &&WatchedPool| watched.progress != Progress::Finished(Outcome::UpToDate);
        let unfinished: Vec<_> = self.pools.values().filter(is_unfinished).collect();
        if unfinished.is_empty() {
            return "the operator has not reported on every edit".into();
        }
        let names = unfinished.iter().take(MAX_NAMES_IN_MESSAGE).map(|watched| &watched.pool.key);
        format!("{} not up to date, including {}", format_count(unfinished.len(), "pool"), join_items(names, ", "))
    }

    fn apply_event(&mut self, event: watcher::Event<DynamicObject>, selection: &SelectionArgs, lines: &mut LineBuffer) {
        let parse_pool = |object| Pool::from_json(Kind::Pool, &into_json(object));
        // CAPA does not report rollouts in the status.
        let is_selected = |pool: &Pool| pool.meta.is_claimed() && selection.matches_cluster(pool);
        match event {
            watcher::Event::Init => self.relisted = Some(Vec::new()),
            watcher::Event::InitApply(object) => {
                self.relisted.get_or_insert_default().extend(Some(parse_pool(object)).filter(is_selected));
            }
            watcher::Event::InitDone => {
                let listed = self.relisted.take().unwrap_or_default();
                let listed_keys: HashSet<_> = listed.iter().map(|pool| &pool.key).collect();
                let absent_keys: Vec<_> = self.pools.keys().filter(|key| !listed_keys.contains(key)).cloned().collect();
                absent_keys.iter().for_each(|key| self.remove_pool(key, lines));
                listed.into_iter().for_each(|pool| self.update_pool(pool, lines));
                self.has_listed = true;
            }
            watcher::Event::Apply(object) => match parse_pool(object) {
                pool if is_selected(&pool) => self.update_pool(pool, lines),
                pool => self.remove_pool(&pool.key, lines),
            },
            watcher::Event::Delete(object) => self.remove_pool(&parse_pool(object).key, lines),
        }
    }

    fn update_pool(&mut self, pool: Pool, lines: &mut LineBuffer) {
        let summary = Summary::from_pool(&pool);
        let is_gated =
            summary.reason.and_then(|reason| reason.parse().ok()).is_some_and(|reason| GATE_REASONS.contains(&reason));
        let progress = match summary.get_outcome() {
            Some(outcome) => Progress::Finished(outcome),
            None if is_gated => Progress::Gated,
            None => Progress::Running,
        };
        let state = match self.pools.remove(&pool.key) {
            // `Unobserved` recurs briefly after each write.
            Some(previous) if summary.phase == Phase::Unobserved => previous.state,
            previous => {
                let state = summary.format_state_with_message();
                // A pool that is up to date from the start appears only in the totals.
                if previous.map_or(summary.phase != Phase::UpToDate, |previous| previous.state != state) {
                    lines.push_colored_line(summary.color(), format_args!("{}: {state}", pool.key));
                }
                state
            }
        };
        self.has_seen_pool = true;
        self.pools.insert(pool.key.clone(), WatchedPool { pool, progress, state });
    }

    fn remove_pool(&mut self, key: &ObjectKey, lines: &mut LineBuffer) {
        if self.pools.remove(key).is_some() {
            lines.push_line(format_args!("{key}: deleted, or not selected any more"));
        }
    }

    /// Such an edit does not change the pool, so it is checked before the watch ends.
    async fn has_unobserved_parent_edits(&mut self, client: &ApiClient) -> bool {
        // The overlay reads an object that several pools share once.
        let objects = Overlay::empty(client.clone());
        let checks =
            stream::iter(self.pools.values()).map(|watched| has_unobserved_parent_edit(&watched.pool, &objects));
        let mut results = checks.buffer_unordered(MAX_CONCURRENT_TASKS);
        while let Some(result) = results.next().await {
            match result {
                Ok(true) => return true,
                Err(error) if !self.has_warned_about_parents => {
                    self.has_warned_about_parents = true;
                    output::print_warning(format_args!(
                        "cannot check whether the status of each pool reflects its MachinePool and Secrets: {}",
                        output::format_error_chain(&error.into())
                    ));
                }
                Ok(false) | Err(_) => {}
            }
        }
        false
    }

    fn format_totals(&self) -> String {
        let count = |progress| self.pools.values().filter(|watched| watched.progress == progress).count();
        format!(
            "Pools: {} up to date, {} stalled or degraded, {} waiting for promotion, {} not started.",
            count(Progress::Finished(Outcome::UpToDate)),
            count(Progress::Finished(Outcome::Failed)),
            count(Progress::Finished(Outcome::WaitingForPromotion)),
            count(Progress::Gated)
        )
    }
}

/// The worst outcome, or `None` while the watch must continue.
fn combine_progress(pools: impl Iterator<Item = Progress>) -> Option<Outcome> {
    let (mut worst, mut has_gated_pool) = (Outcome::UpToDate, false);
    for progress in pools {
        match progress {
            Progress::Finished(outcome) => worst = worst.max(outcome),
            Progress::Gated => has_gated_pool = true,
            Progress::Running => return None,
        }
    }
    (worst != Outcome::UpToDate || !has_gated_pool).then_some(worst)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watch_ends_when_no_pool_can_make_progress() {
        let [up_to_date, promotion, failed] =
            [Outcome::UpToDate, Outcome::WaitingForPromotion, Outcome::Failed].map(Progress::Finished);
        for (pools, expected) in [
            (&[up_to_date, up_to_date][..], Some(Outcome::UpToDate)),
            (&[up_to_date, Progress::Gated], None),
            (&[failed, Progress::Running], None),
            (&[failed, Progress::Gated, promotion], Some(Outcome::Failed)),
            (&[up_to_date, promotion, Progress::Gated], Some(Outcome::WaitingForPromotion)),
        ] {
            assert_eq!(combine_progress(pools.iter().copied()), expected, "{pools:?}");
        }
    }
}
