//! The pools of every stage, grouped by their state.
//!
//! A pool's change updates only that pool's entries, and a gate reads one entry for each earlier stage. Neither depends
//! on the number of pools by more than a logarithm.

use super::{
    member_state::{MemberState, find_finish_time, has_ready_node},
    policy::{SequencePolicy, StagePolicy},
    pool_groups::{GroupEdit, PoolGroups},
    versions::SourceUse,
};
use crate::{
    api::{
        kind::{Kind, ObjectKey},
        object::{Pool, RolloutSequence},
    },
    model::Tags,
};
use jiff::Timestamp;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

/// Ordered by position first, so that sorting pools by it puts the earlier stages first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StageId {
    pub position: usize,
    pub sequence: String,
}

/// What the planner knows about a pool's stages.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PoolStages {
    pub names: Vec<String>,
    pub has_later_stage: bool,
}

#[derive(Debug)]
pub struct IndexedPool {
    pub pool: Arc<Pool>,
    /// One for each sequence that selects the pool.
    pub stages: Vec<StageId>,
    pub state: MemberState,
}

#[derive(Debug, Default)]
pub(super) struct StageMembers {
    pub pool_count: usize,
    /// Includes the paused pools whose rollout continues.
    pub rolling_count: usize,
    pub by_state: PoolGroups<MemberState>,
    pub by_finish_time: PoolGroups<Timestamp>,
    /// The pools with a pending rollout, by their stages in the other sequences.
    pub by_other_stage: PoolGroups<StageId>,
    /// By the name of the source.
    pub by_source_use: HashMap<String, PoolGroups<SourceUse>>,
    /// The pools whose parents were edited after their last reconcile.
    pub unobserved_edits: BTreeSet<ObjectKey>,
    /// Every such edit that was made before this time is in `unobserved_edits`.
    pub parents_checked_at: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct SequenceIndex {
    sequences: BTreeMap<String, SequencePolicy>,
    /// Has an entry for every stage of `sequences`.
    pub(super) members: HashMap<StageId, StageMembers>,
    pools: BTreeMap<ObjectKey, IndexedPool>,
    namespace_labels: HashMap<String, Tags>,
    /// Some pools or namespaces may be missing or out of date, so no gate is open.
    pub is_incomplete: bool,
}

/// A stage with its sequence and its pools.
#[derive(Clone, Copy)]
pub(super) struct Stage<'a> {
    pub id: &'a StageId,
    pub sequence: &'a SequencePolicy,
    pub policy: &'a StagePolicy,
    pub members: &'a StageMembers,
}

impl std::fmt::Display for Stage<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "stage {} of sequence {}", self.policy.name, self.id.sequence)
    }
}

impl SequenceIndex {
    pub fn insert_sequence(&mut self, object: Arc<RolloutSequence>) {
        let policy = SequencePolicy::parse(object.clone());
        let previous = self.sequences.insert(object.key.name.clone(), policy);
        let has_same_stages = |previous: SequencePolicy| {
            previous.object.spec.stages == object.spec.stages && previous.object.spec_error == object.spec_error
        };
        if !previous.is_some_and(has_same_stages) {
            self.rebuild();
        }
    }

    pub fn retain_sequences(&mut self, is_kept: impl Fn(&str) -> bool) {
        let previous_count = self.sequences.len();
        self.sequences.retain(|name, _| is_kept(name));
        if self.sequences.len() != previous_count {
            self.rebuild();
        }
    }

    /// Replaces the pool's entry, unless that has a higher resource version.
    pub fn insert_pool(&mut self, pool: Arc<Pool>) {
        let parse_version = |pool: &Pool| pool.meta.resource_version.parse::<u64>().ok();
        if self.pools.get(&pool.key).is_some_and(|entry| parse_version(&entry.pool) > parse_version(&pool)) {
            return;
        }
        let previous = self.take_entry(&pool.key);
        let stages = if is_orderable(&pool) { self.find_stages(&pool.key, &pool.meta.labels) } else { Vec::new() };
        let state = MemberState::classify(&pool, self.has_reported_stages(&pool, &stages));
        let entry = IndexedPool { pool, stages, state };
        if let Some(previous) = previous
            && (previous.stages != entry.stages
                || previous.pool.status.observed_parents != entry.pool.status.observed_parents)
        {
            self.clear_unobserved_edit(&previous);
        }
        self.edit_members(GroupEdit::Insert, &entry);
        self.pools.insert(entry.pool.key.clone(), entry);
    }

    pub fn remove_pool(&mut self, key: &ObjectKey) {
        if let Some(entry) = self.take_entry(key) {
            self.clear_unobserved_edit(&entry);
        }
    }

    pub fn clear_pools(&mut self) {
        self.pools.clear();
        self.rebuild();
    }

    pub fn insert_namespace(&mut self, name: &str, labels: Tags) {
        if self.namespace_labels.insert(name.to_owned(), labels.clone()) == Some(labels) {
            return;
        }
        let entries = self.pools.range(Kind::Pool.key(name, "")..).take_while(|(key, _)| key.namespace == name);
        let pools: Vec<_> = entries.map(|(_, entry)| entry.pool.clone()).collect();
        pools.into_iter().for_each(|pool| self.insert_pool(pool));
    }

    pub fn remove_namespace(&mut self, name: &str) {
        self.namespace_labels.remove(name);
    }

    /// Records the pools of a stage whose parents had edits at `checked_at` that their status does not describe. Each
    /// record ends when its pool reports other parents.
    pub fn record_parent_check(&mut self, id: &StageId, checked_at: Timestamp, edited_pools: &[Arc<Pool>]) {
        let Some(members) = self.members.get_mut(id) else { return };
        let is_unchanged = |pool: &&Arc<Pool>| {
            self.pools.get(&pool.key).is_some_and(|entry| {
                entry.stages.contains(id) && entry.pool.status.observed_parents == pool.status.observed_parents
            })
        };
        members.unobserved_edits = edited_pools.iter().filter(is_unchanged).map(|pool| pool.key.clone()).collect();
        members.parents_checked_at = Some(checked_at);
    }

    fn clear_unobserved_edit(&mut self, entry: &IndexedPool) {
        for id in &entry.stages {
            if let Some(members) = self.members.get_mut(id) {
                members.unobserved_edits.remove(&entry.pool.key);
            }
        }
    }

    fn take_entry(&mut self, key: &ObjectKey) -> Option<IndexedPool> {
        let entry = self.pools.remove(key)?;
        self.edit_members(GroupEdit::Remove, &entry);
        Some(entry)
    }

    fn rebuild(&mut self) {
        let stage_ids = self.sequences.values().flat_map(list_stage_ids);
        self.members = stage_ids.map(|id| (id, StageMembers::default())).collect();
        for entry in std::mem::take(&mut self.pools).into_values() {
            self.insert_pool(entry.pool);
        }
    }

    fn edit_members(&mut self, edit: GroupEdit, IndexedPool { pool, stages, state }: &IndexedPool) {
        let edit_count = |count: &mut usize| *count = if edit == GroupEdit::Insert { *count + 1 } else { *count - 1 };
        for id in stages {
            let Some(members) = self.members.get_mut(id) else { continue };
            edit_count(&mut members.pool_count);
            if pool.is_changing_nodes() {
                edit_count(&mut members.rolling_count);
            }
            members.by_state.edit(edit, *state, &pool.key);
            if let Some(finish_time) = find_finish_time(pool) {
                members.by_finish_time.edit(edit, finish_time, &pool.key);
            }
            if pool.status.pending.is_some() && !pool.is_changing_nodes() {
                for other_stage in stages.iter().filter(|other_stage| *other_stage != id) {
                    members.by_other_stage.edit(edit, other_stage.clone(), &pool.key);
                }
            }
            for source in pool.status.sequence.iter().flat_map(|membership| &membership.sources) {
                let groups = members.by_source_use.entry(source.name.clone()).or_default();
                for source_use in SourceUse::list(source, has_ready_node(pool)) {
                    groups.edit(edit, source_use, &pool.key);
                }
                if groups.is_empty() {
                    members.by_source_use.remove(&source.name);
                }
            }
        }
    }
}

/// Reads.
impl SequenceIndex {
    pub fn list_sequences(&self) -> impl Iterator<Item = &SequencePolicy> {
        self.sequences.values()
    }

    pub fn find_sequence(&self, name: &str) -> Option<&SequencePolicy> {
        self.sequences.get(name)
    }

    pub fn has_sequences(&self) -> bool {
        !self.sequences.is_empty()
    }

    /// Whether a stage's pools, or a pool's stages, may be unknown.
    pub fn is_loading(&self) -> bool {
        self.is_incomplete && self.has_sequences()
    }

    /// In ascending order of their keys.
    pub fn list_pools(&self) -> impl Iterator<Item = &IndexedPool> {
        self.pools.values()
    }

    pub fn find_pool(&self, key: &ObjectKey) -> Option<&IndexedPool> {
        self.pools.get(key)
    }

    pub fn list_stage_pools(&self, id: &StageId) -> impl Iterator<Item = &IndexedPool> + use<'_> {
        let keys = self.members.get(id).into_iter().flat_map(|members| members.by_state.list_pools());
        keys.filter_map(|key| self.pools.get(key))
    }

    pub fn list_stages_with_unobserved_edits(&self) -> Vec<StageId> {
        let stages = self.members.iter().filter(|(_, members)| !members.unobserved_edits.is_empty());
        stages.map(|(id, _)| id.clone()).collect()
    }

    /// The stages before `ids` whose pools' parents were last checked before `time`.
    pub fn list_unchecked_stages(&self, ids: &[StageId], time: Timestamp) -> Vec<StageId> {
        let stages = self.list_earlier_stages(ids).into_iter();
        stages.filter(|stage| stage.members.parents_checked_at < Some(time)).map(|stage| stage.id.clone()).collect()
    }

    /// The pools that could be in a stage and are in none.
    pub fn list_unselected_pools(&self) -> impl Iterator<Item = &ObjectKey> {
        let entries = self.pools.values().filter(|entry| entry.stages.is_empty() && is_orderable(&entry.pool));
        entries.map(|entry| &entry.pool.key)
    }

    /// The stages of the pool `key` if it has `labels`.
    pub fn find_stages(&self, key: &ObjectKey, labels: &Tags) -> Vec<StageId> {
        let namespace_labels = self.namespace_labels.get(&key.namespace);
        let find_stage = |sequence: &SequencePolicy| {
            let position = sequence.find_stage(labels, namespace_labels)?;
            Some(StageId { position, sequence: sequence.name().to_owned() })
        };
        self.sequences.values().filter_map(find_stage).collect()
    }

    pub fn describe_stages(&self, ids: &[StageId]) -> PoolStages {
        let is_last = |stage: Stage| stage.id.position + 1 == stage.sequence.stages.len();
        let has_later_stage = ids.iter().filter_map(|id| self.find_stage(id)).any(|stage| !is_last(stage));
        PoolStages { names: self.format_stages(ids), has_later_stage }
    }

    /// The value of a pool's `status.sequence.stages`.
    pub fn format_stages(&self, ids: &[StageId]) -> Vec<String> {
        let stages = ids.iter().filter_map(|id| self.find_stage(id));
        stages.map(|stage| format!("{}/{}", stage.id.sequence, stage.policy.name)).collect()
    }

    pub fn has_reported_stages(&self, pool: &Pool, ids: &[StageId]) -> bool {
        let reported = pool.status.sequence.as_ref().map(|membership| membership.stages.as_slice());
        reported.unwrap_or_default() == self.format_stages(ids)
    }

    pub(super) fn find_stage(&self, id: &StageId) -> Option<Stage<'_>> {
        let (id, members) = self.members.get_key_value(id)?;
        let sequence = self.sequences.get(&id.sequence)?;
        Some(Stage { id, sequence, policy: sequence.stages.get(id.position)?, members })
    }

    /// The stages before each of `ids` in its sequence.
    pub(super) fn list_earlier_stages(&self, ids: &[StageId]) -> Vec<Stage<'_>> {
        ids.iter().flat_map(StageId::list_earlier).filter_map(|id| self.find_stage(&id)).collect()
    }
}

impl StageId {
    pub fn list_earlier(&self) -> impl Iterator<Item = Self> {
        (0..self.position).map(|position| Self { position, sequence: self.sequence.clone() })
    }
}

pub(super) fn list_stage_ids(sequence: &SequencePolicy) -> impl Iterator<Item = StageId> {
    (0..sequence.stages.len()).map(|position| StageId { position, sequence: sequence.name().to_owned() })
}

/// A pool that CAPA manages or that is being deleted starts no rollout of ekspool's, and delays none.
fn is_orderable(pool: &Pool) -> bool {
    pool.meta.is_claimed() && !pool.meta.is_deleting()
}
