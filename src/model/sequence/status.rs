//! The status of a sequence. It depends only on the objects and the time, so that all shards compute the same one.

use super::{
    gate::find_running_soak,
    index::{SequenceIndex, Stage, list_stage_ids},
    member_state::MemberState,
    policy::SequencePolicy,
};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        kind::ObjectKey,
        sequence::{SequenceStatus, StagePhase, StageStatus},
        status::ConditionType,
    },
    util::text::{format_count, join_items},
};
use jiff::Timestamp;

const MAX_LISTED_POOLS: usize = 50;
const PENDING_STATES: [MemberState; 3] = [MemberState::Blocked, MemberState::Held, MemberState::Pending];

pub struct SequenceReport {
    /// With the previous conditions.
    pub status: SequenceStatus,
    /// What the conditions are to say.
    pub diagnostics: Vec<Diagnostic>,
}

impl SequenceIndex {
    pub fn build_report(&self, sequence: &SequencePolicy, now: Timestamp) -> SequenceReport {
        let mut diagnostics = sequence.errors.clone();
        let mut stages: Vec<StageStatus> = Vec::new();
        for stage in list_stage_ids(sequence).filter_map(|id| self.find_stage(&id)) {
            let is_next = stages.iter().all(|earlier| earlier.phase == StagePhase::Complete);
            let (phase, message) = self.find_phase(stage, is_next, now).unzip();
            let status = StageStatus { phase: phase.unwrap_or_default(), message, ..count_pools(stage) };
            if sequence.errors.is_empty() {
                diagnostics.extend(self.report_stage(stage, &status));
            }
            stages.push(status);
        }
        let unselected_count = self.list_unselected_pools().count();
        let unselected_pools: Vec<_> =
            self.list_unselected_pools().take(MAX_LISTED_POOLS).map(ToString::to_string).collect();
        if unselected_count > 0 {
            let (count, names) = (format_count(unselected_count, "pool"), join_items(&unselected_pools, ", "));
            diagnostics.push(Reason::PoolsNotSelected.with_message(format!("no stage selects {count}: {names}")));
        }
        let current_stage = stages.iter().find(|stage| stage.phase != StagePhase::Complete);
        let status = SequenceStatus {
            observed_generation: Some(sequence.object.meta.generation),
            current_stage: current_stage.map(|stage| stage.name.clone()),
            phase: Some(current_stage.map(|stage| stage.phase).unwrap_or_default()),
            stages,
            unselected_pool_count: Some(to_count(unselected_count)),
            unselected_pools,
            ..sequence.object.status.clone()
        };
        SequenceReport { status, diagnostics }
    }

    /// `None` if the stage is complete. `is_next` is true if all earlier stages are.
    fn find_phase(&self, stage: Stage, is_next: bool, now: Timestamp) -> Option<(StagePhase, String)> {
        let by_state = &stage.members.by_state;
        let describe_state = |state: MemberState| Some(self.describe_pool(by_state.find_last_pool(&state)?, state));
        let pending = PENDING_STATES.into_iter().find_map(describe_state);
        if !stage.sequence.errors.is_empty() {
            Some((StagePhase::Blocked, "the sequence is invalid".into()))
        } else if let Some(message) = describe_state(MemberState::Failed) {
            Some((StagePhase::Failed, message))
        } else if let Some(message) = describe_state(MemberState::Blocked) {
            Some((StagePhase::Blocked, message))
        } else if stage.members.rolling_count > 0 {
            Some((StagePhase::Rolling, format!("{} in progress", format_count(stage.members.rolling_count, "rollout"))))
        } else if pending.is_some() && stage.sequence.is_paused() {
            Some((StagePhase::Paused, "spec.paused is true".into()))
        } else if is_next && self.has_unapproved_rollout(stage) {
            let command = format!("ekspool rollout approve {} {}", stage.id.sequence, stage.policy.name);
            Some((StagePhase::WaitingForApproval, format!("run `{command}`")))
        } else if let Some((state, pool)) = by_state.iter().find(|(state, _)| **state != MemberState::UpToDate) {
            Some((StagePhase::Waiting, self.describe_pool(pool, *state)))
        } else {
            find_running_soak(stage, now).map(|(ends_at, _)| (StagePhase::Soaking, format!("soaks until {ends_at:.0}")))
        }
    }

    fn has_unapproved_rollout(&self, stage: Stage) -> bool {
        self.list_stage_pools(stage.id).any(|entry| {
            let pending = entry.pool.status.pending.as_ref();
            pending.is_some_and(|pending| !stage.policy.is_approved(&entry.pool.key, &pending.target))
        })
    }

    /// Names the pool, with the message of its UpToDate condition if that explains `state`.
    fn describe_pool(&self, key: &ObjectKey, state: MemberState) -> String {
        let condition = self.find_pool(key).and_then(|entry| entry.pool.status.find_condition(ConditionType::UpToDate));
        match condition.and_then(|condition| condition.message.as_ref()) {
            Some(message) if state != MemberState::Unhealthy => format!("pool {key}: {message}"),
            _ => format!("pool {key} {}", state.describe()),
        }
    }

    fn report_stage(&self, stage: Stage, status: &StageStatus) -> Option<Diagnostic> {
        let has_stalled_failure = || {
            self.list_stage_pools(stage.id).any(|entry| {
                entry.state == MemberState::Failed
                    && entry.pool.status.find_true_condition(ConditionType::Stalled).is_some()
            })
        };
        let reason = match status.phase {
            StagePhase::Complete => return None,
            StagePhase::Blocked => Reason::SequenceBlocked,
            StagePhase::Failed if has_stalled_failure() => Reason::UpdateFailed,
            StagePhase::Failed => Reason::RetryBackoff,
            StagePhase::Rolling => Reason::Rolling,
            StagePhase::Waiting | StagePhase::WaitingForApproval | StagePhase::Soaking | StagePhase::Paused => {
                Reason::WaitingForStage
            }
        };
        Some(reason.with_message(format!("stage {}: {}", status.name, status.message.as_deref().unwrap_or_default())))
    }
}

fn count_pools(Stage { policy, members, .. }: Stage) -> StageStatus {
    let count_states =
        |states: &[MemberState]| to_count(states.iter().map(|state| members.by_state.count(state)).sum());
    StageStatus {
        name: policy.name.clone(),
        pools: to_count(members.pool_count),
        up_to_date: count_states(&[MemberState::UpToDate]),
        pending: count_states(&PENDING_STATES),
        rolling: to_count(members.rolling_count),
        failed: count_states(&[MemberState::Failed]),
        last_rollout_at: members.by_finish_time.iter().next_back().map(|(finished_at, _)| *finished_at),
        approved_at: policy.approval.as_ref().map(|approval| approval.approved_at),
        ..StageStatus::default()
    }
}

fn to_count(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}
