//! Maintains `status.history`. It is derived from stored state and not from transitions, so a crash loses no entry.

use super::conditions::truncate;
use crate::{
    api::{
        binding::{Binding, ReplacementRecord},
        history::{HistoryEntry, PoolEdit, RolloutCause, RolloutMethod, RolloutResult, RolloutTrigger},
        status::{PoolStatus, UpdateRecord, UpdateState},
    },
    util::text::join_items,
};
use jiff::Timestamp;

const MAX_ENTRIES: usize = 10;
const MAX_EDITORS: usize = 10;
const MAX_MESSAGE_LENGTH: usize = 512;

/// `edits` are those of the object that was planned, so that a later edit is left for the rollout that it causes.
pub fn update_history(status: &mut PoolStatus, binding: Option<&Binding>, edits: &[PoolEdit], now: Timestamp) {
    if let Some(update) = status.update.clone() {
        record_rollout(status, &update, edits);
    }
    if let Some(binding) = binding {
        finish_replacements(&mut status.history, binding, now);
        if let Some(record) = &binding.replacement {
            record_replacement(status, binding, record, edits);
        }
    }
    let excess_count = status.history.len().saturating_sub(MAX_ENTRIES);
    status.history.drain(..excess_count);
}

/// Marks `edits` as accounted for, and returns the users of those that were not yet.
pub fn take_new_editors(status: &mut PoolStatus, edits: &[PoolEdit]) -> Vec<String> {
    let latest_number = edits.last().map(|edit| edit.number);
    // The numbers restart if the annotation is lost.
    let observed_number = if status.observed_edit > latest_number { None } else { status.observed_edit };
    status.observed_edit = latest_number;
    edits.iter().filter(|edit| Some(edit.number) > observed_number).map(|edit| edit.user.clone()).collect()
}

fn record_rollout(status: &mut PoolStatus, update: &UpdateRecord, edits: &[PoolEdit]) {
    // A request that EKS has not accepted replaced no node.
    let (Some(_), Some(started_at)) = (&update.id, update.started_at) else { return };
    if let Some(entry) = status.history.iter_mut().rfind(|entry| entry.update_id == update.id) {
        copy_update_result(entry, update);
        return;
    }
    // Later replacements have pushed its entry out.
    if status
        .history
        .last()
        .is_some_and(|last| last.method == RolloutMethod::Replacement && last.started_at > started_at)
    {
        return;
    }
    let is_same_rollout = |last: &mut HistoryEntry| {
        let is_unfinished = last.result == RolloutResult::Failed || update.attempts > 1;
        last.method == RolloutMethod::Rollout && last.target == update.target && is_unfinished
    };
    let mut entry = match status.history.pop_if(is_same_rollout) {
        Some(earlier_attempt) => earlier_attempt,
        None => build_entry(status, RolloutMethod::Rollout, update.target.clone(), started_at),
    };
    entry.attempts = Some(entry.attempts.unwrap_or_default().saturating_add(1).max(update.attempts));
    copy_update_result(&mut entry, update);
    push_entry(status, entry, update.cause.as_ref(), edits);
}

fn copy_update_result(entry: &mut HistoryEntry, update: &UpdateRecord) {
    entry.result = match update.state {
        UpdateState::Requested | UpdateState::InProgress => RolloutResult::InProgress,
        UpdateState::Successful => RolloutResult::Succeeded,
        UpdateState::Failed => RolloutResult::Failed,
        UpdateState::Cancelled => RolloutResult::Cancelled,
    };
    entry.update_id.clone_from(&update.id);
    entry.finished_at = update.finished_at;
    entry.forced = update.force.filter(|is_forced| *is_forced);
    entry.message = (!update.errors.is_empty()).then(|| bound_message(&join_items(&update.errors, "; ")));
}

fn record_replacement(status: &mut PoolStatus, binding: &Binding, record: &ReplacementRecord, edits: &[PoolEdit]) {
    if !status.history.iter().any(|entry| is_entry_of(entry, record)) {
        let entry = build_entry(status, RolloutMethod::Replacement, binding.standby_name(), record.started_at);
        push_entry(status, entry, record.cause.as_ref(), edits);
    }
    if let Some(entry) = status.history.iter_mut().rfind(|entry| is_entry_of(entry, record)) {
        entry.message = record.failure.as_ref().map(|failure| bound_message(&failure.message));
    }
}

fn is_entry_of(entry: &HistoryEntry, record: &ReplacementRecord) -> bool {
    entry.method == RolloutMethod::Replacement && entry.started_at == record.started_at
}

fn finish_replacements(history: &mut [HistoryEntry], binding: &Binding, now: Timestamp) {
    let has_ended = |entry: &&mut HistoryEntry| {
        let is_open = entry.method == RolloutMethod::Replacement && entry.result == RolloutResult::InProgress;
        is_open && !binding.replacement.as_ref().is_some_and(|record| is_entry_of(entry, record))
    };
    for entry in history.iter_mut().filter(has_ended) {
        let failure = binding.failed_replacement.as_ref().map(|failure| bound_message(&failure.message));
        (entry.result, entry.message) = match failure.or(entry.message.take()) {
            _ if binding.active_name() == entry.target => (RolloutResult::Succeeded, None),
            Some(message) => (RolloutResult::Failed, Some(message)),
            None => (RolloutResult::RolledBack, None),
        };
        entry.finished_at = Some(now);
    }
}

fn build_entry(status: &PoolStatus, method: RolloutMethod, target: String, started_at: Timestamp) -> HistoryEntry {
    let revision = status.history.last().map_or(1, |last| last.revision.saturating_add(1));
    HistoryEntry { revision, method, target, started_at, ..HistoryEntry::default() }
}

/// A further attempt adds its editors, and keeps the first attempt's trigger. A release that stored no `cause` started
/// the rollout if it is unset.
fn push_entry(status: &mut PoolStatus, mut entry: HistoryEntry, cause: Option<&RolloutCause>, edits: &[PoolEdit]) {
    if let Some(cause) = cause {
        for editor in take_new_editors(status, edits) {
            if !entry.editors.contains(&editor) && entry.editors.len() < MAX_EDITORS {
                entry.editors.push(editor);
            }
        }
        entry.trigger.get_or_insert(match cause.repairs_drift {
            Some(true) => RolloutTrigger::Drift,
            _ if entry.editors.is_empty() => RolloutTrigger::Dependency,
            _ => RolloutTrigger::Edit,
        });
        entry.changes.clone_from(&cause.changes);
    }
    // From here on, a difference from these values is ekspool's own doing.
    status.synced_nodes = None;
    status.history.push(entry);
}

fn bound_message(message: &str) -> String {
    truncate(message, MAX_MESSAGE_LENGTH).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::status::Issue;
    use serde_json::json;

    fn to_time(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn build_edits(users: &[&str]) -> Vec<PoolEdit> {
        (1..).zip(users).map(|(number, user)| PoolEdit { number, user: user.to_string() }).collect()
    }

    fn build_update(number: i64, target: &str, state: UpdateState) -> UpdateRecord {
        UpdateRecord {
            id: Some(format!("update-{number}")),
            target: target.into(),
            state,
            attempts: 1,
            started_at: Some(to_time(number)),
            cause: Some(RolloutCause { changes: vec![format!("to {target}")], repairs_drift: None }),
            ..UpdateRecord::default()
        }
    }

    /// Also checks that a second call changes nothing, since any change is a write to Kubernetes.
    fn apply_update(status: &mut PoolStatus, update: UpdateRecord, users: &[&str]) {
        status.update = Some(Box::new(update));
        update_history(status, None, &build_edits(users), to_time(100));
        let expected = status.clone();
        update_history(status, None, &build_edits(users), to_time(200));
        assert_eq!(*status, expected);
    }

    fn build_binding(fields: serde_json::Value) -> Binding {
        let mut binding = json!({
            "format": 1, "pool": "default/web", "region": "us-east-1", "cluster": "demo", "nodegroup": "web",
            "template": {"mode": "none"}, "origin": "created",
        });
        json_patch::merge(&mut binding, &fields);
        Binding::parse(&binding.to_string()).unwrap()
    }

    #[test]
    fn attempts_at_one_target_share_an_entry() {
        let mut status = PoolStatus::default();
        apply_update(&mut status, UpdateRecord { id: None, ..build_update(1, "a", UpdateState::Requested) }, &["ann"]);
        assert_eq!(status.history, []);

        let errors = vec![Issue { code: "PodEvictionFailure".into(), message: "x".repeat(9000), ..Issue::default() }];
        apply_update(&mut status, UpdateRecord { errors, ..build_update(1, "a", UpdateState::Failed) }, &["ann"]);
        assert_eq!(status.history[0].message.as_ref().map(String::len), Some(MAX_MESSAGE_LENGTH));

        let forced = UpdateRecord { force: Some(true), ..build_update(2, "a", UpdateState::Successful) };
        apply_update(&mut status, forced, &["ann", "bob"]);
        let [entry] = status.history.as_slice() else { panic!("{:?}", status.history) };
        assert_eq!((entry.attempts, entry.result, entry.forced), (Some(2), RolloutResult::Succeeded, Some(true)));
        assert_eq!((entry.started_at, &entry.message), (to_time(1), &None));
        assert_eq!(entry.editors, ["ann", "bob"]);
    }

    #[test]
    fn each_edit_is_attributed_to_one_rollout() {
        let mut status = PoolStatus::default();
        apply_update(&mut status, build_update(1, "a", UpdateState::InProgress), &["ann"]);
        apply_update(&mut status, build_update(1, "a", UpdateState::Successful), &["ann", "bob"]);
        apply_update(&mut status, build_update(2, "b", UpdateState::Successful), &["ann", "bob"]);
        apply_update(&mut status, build_update(3, "c", UpdateState::Successful), &["ann", "bob"]);
        let without_cause = UpdateRecord { cause: None, ..build_update(4, "d", UpdateState::Successful) };
        apply_update(&mut status, without_cause, &["ann", "bob", "eve"]);
        let actual: Vec<_> = status.history.iter().map(|entry| (entry.trigger, entry.editors.join(","))).collect();
        let expected = [
            (Some(RolloutTrigger::Edit), "ann"),
            (Some(RolloutTrigger::Edit), "bob"),
            (Some(RolloutTrigger::Dependency), ""),
            (None, ""),
        ];
        assert_eq!(actual, expected.map(|(trigger, editors)| (trigger, editors.to_owned())));
    }

    #[test]
    fn only_the_last_ten_entries_are_kept() {
        let mut status = PoolStatus::default();
        for number in 1..=13 {
            apply_update(&mut status, build_update(number, "a", UpdateState::Successful), &[]);
        }
        assert_eq!(Vec::from_iter(status.history.iter().map(|entry| entry.revision)), Vec::from_iter(4..=13));
    }

    #[test]
    fn replacement_result_follows_from_the_binding() {
        let target = json!({"specDigest": "a", "digest": "b"});
        let replacing = build_binding(json!({"replacement": {
            "phase": "Provisioning", "startedAt": to_time(5), "phaseStartedAt": to_time(5), "target": target,
            "green": {"template": {"mode": "none"}}, "greenSize": 1, "blueScaling": {"min": 1, "max": 1, "desired": 1},
            "cause": {"changes": ["diskSize: 20 -> 40"]},
        }}));
        for (final_fields, expected) in [
            (json!({"usesSecondName": true}), RolloutResult::Succeeded),
            (json!({"failedReplacement": {"target": target, "message": "not Ready"}}), RolloutResult::Failed),
            (json!({}), RolloutResult::RolledBack),
        ] {
            let (mut status, edits) = (PoolStatus::default(), build_edits(&["ann"]));
            let ended = build_binding(final_fields);
            for (binding, second) in [(&replacing, 6), (&replacing, 7), (&ended, 8), (&ended, 9)] {
                update_history(&mut status, Some(binding), &edits, to_time(second));
            }
            let [entry] = status.history.as_slice() else { panic!("{:?}", status.history) };
            assert_eq!((entry.result, entry.finished_at), (expected, Some(to_time(8))));
            assert_eq!(entry.message.is_some(), expected == RolloutResult::Failed);
            assert_eq!((entry.changes[0].as_str(), entry.editors[0].as_str()), ("diskSize: 20 -> 40", "ann"));
        }
    }
}
