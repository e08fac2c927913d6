//! Whether the sequences that select a pool let its rollout start.

use super::{
    index::{IndexedPool, SequenceIndex, Stage, StageId},
    member_state::MemberState,
};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        kind::ObjectKey,
        object::Pool,
        sequence_membership::{FollowedVersion, SourceStatus, VersionAlias},
    },
    util::text::join_items,
};
use jiff::Timestamp;
use std::collections::HashSet;

/// A rollout that is to start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RolloutRequest {
    /// As in `status.pending.target`.
    pub target: String,
    pub sources: Vec<SourceStatus>,
}

impl RolloutRequest {
    /// The pending rollout that `pool`'s status describes.
    pub fn from_status(pool: &Pool) -> Option<Self> {
        let sources = pool.status.sequence.as_ref().map(|membership| membership.sources.clone());
        Some(Self { target: pool.status.pending.as_ref()?.target.clone(), sources: sources.unwrap_or_default() })
    }

    /// The sources whose followed version this rollout changes.
    fn list_followed_changes(&self) -> impl Iterator<Item = (&str, &FollowedVersion)> {
        self.sources.iter().filter_map(|source| {
            let followed = source.followed.as_ref()?;
            (source.running.as_ref() != Some(&followed.target)).then_some((source.name.as_str(), followed))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitCause {
    /// The wait cannot end without a user's action on something other than the rollout itself.
    Blocked,
    IncompleteIndex,
    SequencePaused,
    EarlierPool,
    Soak,
    Approval,
    ConcurrencyLimit,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StageWait {
    pub cause: WaitCause,
    /// Completes the sentence "the rollout ...". It names no property of the waiting pool, and no count.
    pub detail: String,
}

impl StageWait {
    pub fn to_diagnostic(&self, target: &str) -> Diagnostic {
        let reason = if self.cause == WaitCause::Blocked { Reason::SequenceBlocked } else { Reason::WaitingForStage };
        reason.with_message(format!("the rollout to {target} {}", self.detail))
    }
}

type GateResult = Result<(), StageWait>;

fn wait(cause: WaitCause, detail: String) -> GateResult {
    Err(StageWait { cause, detail })
}

/// Waits for a pool of `stage` that is in one of `states`.
fn check_states(stage: Stage, states: &[MemberState], cause: WaitCause) -> GateResult {
    let pools = states.iter().filter_map(|state| Some((stage.members.by_state.find_last_pool(state)?, state)));
    let Some((pool, state)) = pools.max() else { return Ok(()) };
    wait(cause, format!("waits for {stage}: pool {pool} {}", state.describe()))
}

impl SequenceIndex {
    /// Why the rollout of `pool`, which is in `stage_ids`, may not start at `now`.
    pub fn find_wait(
        &self,
        pool: &ObjectKey,
        stage_ids: &[StageId],
        request: &RolloutRequest,
        now: Timestamp,
    ) -> Option<StageWait> {
        self.check_gate(pool, stage_ids, request, now).err()
    }

    /// The causes that last longest come first, so that a brief one does not change the messages of the waiting pools.
    fn check_gate(&self, pool: &ObjectKey, ids: &[StageId], request: &RolloutRequest, now: Timestamp) -> GateResult {
        let own_stages: Vec<_> = ids.iter().filter_map(|id| self.find_stage(id)).collect();
        if self.is_loading() {
            let detail = "waits for the operator to list the pools and namespaces that RolloutSequences select";
            return wait(WaitCause::IncompleteIndex, detail.into());
        }
        own_stages.iter().try_for_each(|stage| check_sequence(*stage))?;
        self.check_deadlock(ids)?;
        let earlier_stages = self.list_earlier_stages(ids);
        for stage in &earlier_stages {
            check_states(*stage, &[MemberState::Paused], WaitCause::Blocked)?;
            check_states(*stage, &[MemberState::Blocked], WaitCause::Blocked)?;
        }
        earlier_stages.iter().try_for_each(|stage| check_completion(*stage, now))?;
        let reconcile_result = earlier_stages.iter().try_for_each(|stage| check_reconciled(*stage));
        for (source, followed) in request.list_followed_changes() {
            self.check_followed_version(ids, source, followed, reconcile_result.is_ok())?;
        }
        own_stages.iter().try_for_each(|stage| check_approval(*stage, pool, &request.target))?;
        own_stages.iter().try_for_each(|stage| check_concurrency(*stage, self.find_pool(pool)))?;
        reconcile_result
    }

    /// While an earlier pool is not up to date, its proof may be only a reconcile away.
    fn check_followed_version(
        &self,
        ids: &[StageId],
        source: &str,
        followed: &FollowedVersion,
        are_pools_reconciled: bool,
    ) -> GateResult {
        let versions = self.read_source_versions(ids, source);
        if let Some((stage, follower)) = versions.find_outdated_follower(followed) {
            let detail = format!(
                "waits for {stage}: pool {} follows {source}, and has seen version {} instead of {}",
                follower.pool, follower.resolved, followed.resolved
            );
            return wait(WaitCause::EarlierPool, detail);
        }
        // EKS upgrades a node group only to its cluster's version (UV-3), so no other one could be chosen.
        let needs_proof = followed.alias != VersionAlias::ControlPlane && are_pools_reconciled;
        if needs_proof && let Some(stage) = versions.find_unproven_stage(followed) {
            let detail = format!(
                "waits for {stage}: none of its pools has a Ready node on version {} of {source}; scale one up",
                followed.target
            );
            return wait(WaitCause::Blocked, detail);
        }
        Ok(())
    }

    fn check_deadlock(&self, ids: &[StageId]) -> GateResult {
        let mut search = CycleSearch { index: self, path: Vec::new(), acyclic_stages: HashSet::new() };
        let Some(cycle) = ids.iter().find_map(|id| search.find_cycle(id)) else { return Ok(()) };
        let steps = cycle.iter().map(|(stage, pool)| format!("{stage} waits for pool {pool}"));
        let detail = format!(
            "is blocked, because sequences order the same pools oppositely: {}; reorder or delete one of them",
            join_items(steps, ", and ")
        );
        wait(WaitCause::Blocked, detail)
    }

    pub fn has_free_slot(&self, id: &StageId, pool: &ObjectKey) -> bool {
        self.find_stage(id).is_none_or(|stage| check_concurrency(stage, self.find_pool(pool)).is_ok())
    }

    /// The earliest time at which a gate may open without a change to any object.
    pub fn find_next_soak_end(&self, now: Timestamp) -> Option<Timestamp> {
        let stages = self.members.keys().filter_map(|id| self.find_stage(id));
        stages.filter_map(|stage| Some(find_running_soak(stage, now)?.0)).min()
    }

    /// How many more pools of a stage may start. `None` if it has no limit.
    pub fn count_free_slots(&self, id: &StageId) -> Option<usize> {
        let stage = self.find_stage(id)?;
        let failed_count = stage.members.by_state.count(&MemberState::Failed);
        Some(compute_limit(stage)?.saturating_sub(stage.members.rolling_count + failed_count))
    }
}

fn check_sequence(Stage { sequence, .. }: Stage) -> GateResult {
    let name = sequence.name();
    if let Some(error) = sequence.errors.first() {
        return wait(WaitCause::Blocked, format!("is blocked, because sequence {name} is invalid: {error}"));
    }
    if sequence.is_paused() {
        return wait(WaitCause::SequencePaused, format!("is paused by spec.paused of sequence {name}"));
    }
    Ok(())
}

/// The states that delay later stages until a rollout ends or a fault is fixed, in the order in which they are named.
const UNFINISHED_STATES: [&[MemberState]; 5] = [
    &[MemberState::Failed],
    &[MemberState::Stalled],
    &[MemberState::Unhealthy],
    &[MemberState::Held],
    &[MemberState::Pending, MemberState::Rolling],
];

fn check_completion(stage: Stage, now: Timestamp) -> GateResult {
    UNFINISHED_STATES.iter().try_for_each(|states| check_states(stage, states, WaitCause::EarlierPool))?;
    let Some((ends_at, pool)) = find_running_soak(stage, now) else { return Ok(()) };
    let detail = format!("waits for {stage}, which soaks until {ends_at:.0} after the rollout of pool {pool}");
    wait(WaitCause::Soak, detail)
}

/// When the stage's soak ends, and the pool whose rollout began it.
pub(super) fn find_running_soak(stage: Stage<'_>, now: Timestamp) -> Option<(Timestamp, &ObjectKey)> {
    let (finished_at, pool) = stage.members.by_finish_time.iter().next_back()?;
    let ends_at = finished_at.saturating_add(stage.policy.soak).unwrap_or(Timestamp::MAX);
    (!stage.policy.soak.is_zero() && now < ends_at).then_some((ends_at, pool))
}

fn check_reconciled(stage: Stage) -> GateResult {
    check_states(stage, &[MemberState::Outdated], WaitCause::EarlierPool)?;
    let Some(pool) = stage.members.unobserved_edits.last() else { return Ok(()) };
    wait(WaitCause::EarlierPool, format!("waits for {stage}: pool {pool} {}", MemberState::Outdated.describe()))
}

fn check_approval(stage: Stage, pool: &ObjectKey, target: &str) -> GateResult {
    if stage.policy.is_approved(pool, target) {
        return Ok(());
    }
    let command = format!("ekspool rollout approve {} {}", stage.id.sequence, stage.policy.name);
    wait(WaitCause::Approval, format!("waits for the approval of {stage}: run `{command}`"))
}

fn compute_limit(stage: Stage) -> Option<usize> {
    Some(stage.policy.concurrency?.compute_node_count(stage.members.pool_count))
}

/// A pool whose rollout has failed keeps its slot, so that a bad version reaches at most `maxConcurrent` pools.
fn check_concurrency(stage: Stage, own_entry: Option<&IndexedPool>) -> GateResult {
    // A request that is sent again already has its slot.
    let is_repeated = own_entry.is_some_and(|entry| entry.pool.is_changing_nodes());
    let (Some(limit), false) = (compute_limit(stage), is_repeated) else { return Ok(()) };
    let has_failed = own_entry.is_some_and(|entry| entry.state == MemberState::Failed);
    let by_state = &stage.members.by_state;
    let failed_count = if has_failed { 0 } else { by_state.count(&MemberState::Failed) };
    if stage.members.rolling_count + failed_count < limit {
        return Ok(());
    }
    let mut detail = format!("waits: {stage} has reached maxConcurrent, {limit}");
    if failed_count >= limit
        && let Some(pool) = by_state.find_last_pool(&MemberState::Failed)
    {
        detail += &format!(", and pool {pool} {}", MemberState::Failed.describe());
    }
    wait(WaitCause::ConcurrencyLimit, detail)
}

/// A depth-first search in which a stage leads to the other stages of the pending pools that it waits for.
struct CycleSearch<'a> {
    index: &'a SequenceIndex,
    path: Vec<(Stage<'a>, &'a ObjectKey)>,
    acyclic_stages: HashSet<&'a StageId>,
}

impl<'a> CycleSearch<'a> {
    fn find_cycle(&mut self, id: &StageId) -> Option<Vec<(Stage<'a>, &'a ObjectKey)>> {
        if let Some(start) = self.path.iter().position(|(stage, _)| stage.id == id) {
            return Some(self.path.split_off(start));
        }
        let stage = self.index.find_stage(id).filter(|stage| !self.acyclic_stages.contains(stage.id))?;
        for earlier_stage in self.index.list_earlier_stages(std::slice::from_ref(id)) {
            for (other_stage, pool) in earlier_stage.members.by_other_stage.iter() {
                self.path.push((stage, pool));
                if let Some(cycle) = self.find_cycle(other_stage) {
                    return Some(cycle);
                }
                self.path.pop();
            }
        }
        self.acyclic_stages.insert(stage.id);
        None
    }
}
