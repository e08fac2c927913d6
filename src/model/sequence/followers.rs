//! Finds the pools that must be planned again because another pool has seen or proven a version.

use super::{
    index::{IndexedPool, SequenceIndex, StageId},
    versions::{SourceUse, has_missed_version},
};
use crate::api::sequence_membership::{SourceStatus, VersionAlias};
use std::collections::{HashMap, HashSet};

/// Remembers each stage's versions, so that each one leads to one reconcile of a pool.
#[derive(Default)]
pub struct VersionTracker {
    known_uses: HashSet<(StageId, String, SourceUse)>,
}

impl VersionTracker {
    /// The followers whose alias or target is outdated by a version that is new since the last call.
    pub fn list_outdated_followers<'a>(&mut self, index: &'a SequenceIndex) -> Vec<&'a IndexedPool> {
        let previous_uses = std::mem::take(&mut self.known_uses);
        let mut new_uses: HashMap<(&str, &str), HashSet<&SourceUse>> = HashMap::new();
        for (id, members) in &index.members {
            for (source, groups) in &members.by_source_use {
                for (source_use, _) in groups.iter() {
                    let entry = (id.clone(), source.clone(), source_use.clone());
                    if !previous_uses.contains(&entry) {
                        new_uses.entry((id.sequence.as_str(), source.as_str())).or_default().insert(source_use);
                    }
                    self.known_uses.insert(entry);
                }
            }
        }
        let has_outdated_source = |entry: &IndexedPool, source: &SourceStatus| {
            let uses = entry.stages.iter().filter_map(|id| new_uses.get(&(id.sequence.as_str(), source.name.as_str())));
            uses.flatten().any(|source_use| is_outdated_by(index, entry, source, source_use))
        };
        let is_outdated = |entry: &&IndexedPool| {
            let mut sources = entry.pool.status.sequence.iter().flat_map(|membership| &membership.sources);
            sources.any(|source| has_outdated_source(entry, source))
        };
        index.list_pools().filter(is_outdated).collect()
    }
}

fn is_outdated_by(index: &SequenceIndex, entry: &IndexedPool, source: &SourceStatus, new_use: &SourceUse) -> bool {
    let Some(followed) = &source.followed else { return false };
    match new_use {
        SourceUse::Follows(alias, version) => {
            *alias == followed.alias && has_missed_version(*alias, &followed.resolved, version)
        }
        SourceUse::Proves(_) if followed.alias != VersionAlias::ControlPlane => {
            let versions = index.read_source_versions(&entry.stages, &source.name);
            let choice = versions.choose_version(followed.alias, &followed.resolved, source.running.as_deref(), true);
            choice.version != followed.target
        }
        SourceUse::Proves(_) | SourceUse::Any => false,
    }
}
