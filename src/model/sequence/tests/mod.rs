mod gate;
mod policy;
mod status;
mod versions;

use super::{RolloutRequest, SequenceIndex, StageWait};
use crate::api::{
    kind::Kind,
    names,
    object::{Pool, RolloutSequence},
};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::sync::Arc;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const TARGET: &str = "template version 2";
const SOURCE: &str = "launch template lt-1";

fn merge(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

fn build_stage(name: &str, fields: Value) -> Value {
    merge(json!({"name": name, "poolSelector": {"matchLabels": {"environment": name}}}), fields)
}

fn build_sequence(name: &str, fields: Value) -> Arc<RolloutSequence> {
    let object = merge(json!({"metadata": {"name": name}}), fields);
    Arc::new(RolloutSequence::from_json(Kind::RolloutSequence, &object))
}

/// Sequence `fleet`: `dev`, then `staging` with a soak of one hour, then `production` with `production_fields`.
fn build_fleet(production_fields: Value) -> Value {
    let stages = [
        build_stage("dev", json!({})),
        build_stage("staging", json!({"soak": "1h"})),
        build_stage("production", production_fields),
    ];
    json!({"spec": {"stages": stages}})
}

fn build_conditions(up_to_date: &str, stalled: &str, reason: Option<&str>) -> Value {
    json!([
        {"type": "UpToDate", "status": up_to_date, "reason": reason, "message": reason, "lastTransitionTime": NOW},
        {"type": "Stalled", "status": stalled, "lastTransitionTime": NOW},
    ])
}

/// An idle pool with two nodes, in the stage of sequence `fleet` that its name starts with.
fn build_pool(name: &str, fields: Value) -> Arc<Pool> {
    let stage = name.split('-').next().unwrap();
    let labels = json!({"environment": stage, names::MANAGED_LABEL: "true"});
    let base = json!({
        "metadata": {"namespace": "default", "name": name, "generation": 1, "labels": labels},
        "status": {
            "ready": true, "replicas": 2, "observedGeneration": 1, "nodegroup": {"name": name},
            "sequence": {"stages": [format!("fleet/{stage}")]},
            "conditions": build_conditions("True", "False", None),
        },
    });
    Arc::new(Pool::from_json(Kind::Pool, &merge(base, fields)))
}

fn with_reason(reason: &str, is_stalled: bool) -> Value {
    let stalled = if is_stalled { "True" } else { "False" };
    json!({"status": {"conditions": build_conditions("False", stalled, Some(reason))}})
}

fn with_pending(reason: &str) -> Value {
    merge(with_reason(reason, false), json!({"status": {"pending": {"target": TARGET, "reason": reason}}}))
}

fn with_update(state: &str) -> Value {
    json!({"status": {"update": {"target": TARGET, "state": state}}})
}

fn with_finished_update(minutes_ago: i64) -> Value {
    let finished_at = NOW - jiff::SignedDuration::from_mins(minutes_ago);
    json!({"status": {"update": {"state": "Successful", "closed": true, "finishedAt": finished_at}}})
}

fn with_binding(pool_name: &str, fields: Value) -> Value {
    let base = json!({
        "format": 1, "pool": format!("default/{pool_name}"), "region": "us-east-1", "cluster": "demo",
        "nodegroup": "web", "template": {"mode": "none"}, "origin": "created",
    });
    json!({"metadata": {"annotations": {names::BINDING: merge(base, fields).to_string()}}})
}

/// `followed` is what alias `Latest` resolved to, and the target.
fn with_source(running: &str, followed: Option<(&str, &str)>) -> Value {
    let followed =
        followed.map(|(resolved, target)| json!({"alias": "Latest", "resolved": resolved, "target": target}));
    json!({"status": {"sequence": {"sources": [{"name": SOURCE, "running": running, "followed": followed}]}}})
}

fn build_index(fleet: Value, pools: impl IntoIterator<Item = (&'static str, Value)>) -> SequenceIndex {
    let mut index = SequenceIndex::default();
    index.insert_sequence(build_sequence("fleet", fleet));
    pools.into_iter().for_each(|(name, fields)| index.insert_pool(build_pool(name, fields)));
    index
}

/// The wait of an indexed pool, for its pending rollout or else for one to [`TARGET`].
fn find_wait(index: &SequenceIndex, pool_name: &str) -> Option<StageWait> {
    let entry = index.find_pool(&Kind::Pool.key("default", pool_name)).unwrap();
    let default_request = RolloutRequest { target: TARGET.into(), sources: Vec::new() };
    let request = RolloutRequest::from_status(&entry.pool).unwrap_or(default_request);
    index.find_wait(&entry.pool.key, &entry.stages, &request, NOW)
}

#[track_caller]
fn assert_wait(actual: Option<StageWait>, expected: Option<(super::WaitCause, &str)>) {
    assert_eq!(actual.as_ref().map(|wait| wait.cause), expected.map(|(cause, _)| cause), "{actual:?}, {expected:?}");
    if let (Some(wait), Some((_, text))) = (actual, expected) {
        assert!(wait.detail.contains(text), "{text:?} is not in {:?}", wait.detail);
    }
}
