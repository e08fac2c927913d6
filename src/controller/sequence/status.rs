//! Writes the status of each sequence. Every shard's leader does, and they compute the same status.

use super::ticker::Ticker;
use crate::{
    api::{
        diagnostic::{Reason, Severity},
        kind::Kind,
        object::RolloutSequence,
        sequence::SequenceStatus,
        status::ConditionType,
    },
    controller::context::Context,
    k8s::client::build_patch_params,
    model::sequence::SequenceReport,
    plan::conditions::{Conditions, summarize},
    util::json::{create_merge_patch, to_compact_json},
};
use jiff::Timestamp;
use kube::api::Patch;
use serde_json::{Value, json};
use std::time::Duration;

const MIN_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn publish_statuses(context: &Context) {
    let mut ticker = Ticker::new(context, MIN_INTERVAL);
    loop {
        ticker.wait_for_change().await;
        let now = Timestamp::now();
        let reports: Vec<_> = context.cache.sequences.read(|index| {
            let sequences = index.list_sequences().filter(|_| !index.is_loading());
            sequences.map(|sequence| (sequence.object.clone(), index.build_report(sequence, now))).collect()
        });
        for (sequence, report) in reports {
            let status = build_status(report, sequence.meta.generation, now);
            if status == sequence.status {
                continue;
            }
            let patch = create_merge_patch(&to_compact_json(&sequence.status), &to_compact_json(&status));
            match patch_status(context, &sequence, patch).await {
                // The watch reports the write that came first.
                Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => {}
                Err(error) => {
                    tracing::warn!(sequence = sequence.key.name, %error, "cannot write the status of a sequence");
                    ticker.request_retry();
                }
                Ok(()) => {}
            }
        }
    }
}

fn build_status(
    SequenceReport { mut status, diagnostics }: SequenceReport,
    generation: i64,
    now: Timestamp,
) -> SequenceStatus {
    let stalled = summarize(&diagnostics, Severity::Stalled);
    let unfinished = stalled.clone().or_else(|| summarize(&diagnostics, Severity::Waiting));
    let mut conditions = Conditions { list: &mut status.conditions, generation, now };
    conditions.set_positive(ConditionType::Ready, stalled.as_ref().filter(|cause| cause.reason == Reason::InvalidSpec));
    conditions.set_positive(ConditionType::UpToDate, unfinished.as_ref());
    conditions.set_stalled(stalled.as_ref());
    conditions.set_optional(ConditionType::Warning, summarize(&diagnostics, Severity::Warning).as_ref());
    status
}

/// Fails with a conflict if the sequence has changed since it was read.
pub(super) async fn patch_status(context: &Context, sequence: &RolloutSequence, status: Value) -> kube::Result<()> {
    let patch = json!({"metadata": {"resourceVersion": sequence.meta.resource_version}, "status": status});
    let api = context.client.api(Kind::RolloutSequence, Kind::RolloutSequence.versions()[0], "");
    api.patch_status(&sequence.key.name, &build_patch_params(), &Patch::Merge(patch)).await.map(drop)
}
