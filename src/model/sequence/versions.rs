//! Which version a pool that follows a launch template alias or the recommended AMI may move to.

use super::index::{SequenceIndex, Stage, StageId};
use crate::api::{
    kind::ObjectKey,
    sequence_membership::{FollowedVersion, SourceStatus, VersionAlias},
};
use std::cmp::Ordering;

/// How a pool uses a source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum SourceUse {
    Any,
    /// It has a Ready node on this version.
    Proves(String),
    /// It follows the alias, and last resolved it to this version.
    Follows(VersionAlias, String),
}

impl SourceUse {
    pub(super) fn list(source: &SourceStatus, has_ready_node: bool) -> impl Iterator<Item = Self> {
        let proof = if has_ready_node { source.running.clone().map(Self::Proves) } else { None };
        let alias = source.followed.as_ref().map(|followed| Self::Follows(followed.alias, followed.resolved.clone()));
        [Some(Self::Any), proof, alias].into_iter().flatten()
    }
}

/// What the earlier stages that use one source have done with it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceVersions(Vec<StageVersions>);

#[derive(Clone, Debug, PartialEq)]
struct StageVersions {
    /// "stage NAME of sequence NAME".
    description: String,
    proven: Vec<String>,
    followers: Vec<Follower>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Follower {
    alias: VersionAlias,
    pub resolved: String,
    pub pool: ObjectKey,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VersionChoice {
    pub version: String,
    /// The stage that limits the choice and will not move by itself, because none of its pools follows the alias.
    pub pinning_stage: Option<String>,
}

/// Compares the numbers in two template versions, AMI releases, AMI names or Kubernetes versions, from left to right.
fn compare_versions(left: &str, right: &str) -> Ordering {
    fn list_numbers(text: &str) -> impl Iterator<Item = u128> {
        text.split(|character: char| !character.is_ascii_digit()).filter_map(|digits| digits.parse().ok())
    }
    list_numbers(left).cmp(list_numbers(right))
}

/// Whether a follower of `alias` that resolved it to `resolved` has yet to see `version`. Each cluster has its own
/// control plane, so an earlier stage may be ahead. The other aliases have one value, which may also decrease.
pub(super) fn has_missed_version(alias: VersionAlias, resolved: &str, version: &str) -> bool {
    match alias {
        VersionAlias::ControlPlane => compare_versions(resolved, version).is_lt(),
        VersionAlias::Latest | VersionAlias::Default | VersionAlias::Recommended => resolved != version,
    }
}

impl StageVersions {
    fn from_stage(stage: Stage, source: &str) -> Option<Self> {
        let uses = stage.members.by_source_use.get(source)?;
        let mut versions = Self { description: stage.to_string(), proven: Vec::new(), followers: Vec::new() };
        for (source_use, pool) in uses.iter() {
            match source_use.clone() {
                SourceUse::Any => {}
                SourceUse::Proves(version) => versions.proven.push(version),
                SourceUse::Follows(alias, resolved) => {
                    versions.followers.push(Follower { alias, resolved, pool: pool.clone() })
                }
            }
        }
        Some(versions)
    }

    fn find_newest_proven(&self) -> Option<&str> {
        self.proven.iter().map(String::as_str).max_by(|left, right| compare_versions(left, right))
    }

    fn has_proven(&self, version: &str) -> bool {
        self.proven.iter().any(|proven| proven == version || compare_versions(proven, version).is_gt())
    }

    fn has_follower(&self, alias: VersionAlias) -> bool {
        self.followers.iter().any(|follower| follower.alias == alias)
    }
}

impl SourceVersions {
    /// The stages that have yet to prove `version`. One without a Ready node is skipped, unless none has any.
    fn list_lagging_stages(&self, version: &str) -> Vec<&StageVersions> {
        let has_any_node = self.0.iter().any(|stage| !stage.proven.is_empty());
        let is_lagging = |stage: &&StageVersions| {
            if stage.proven.is_empty() { !has_any_node } else { !stage.has_proven(version) }
        };
        self.0.iter().filter(is_lagging).collect()
    }

    /// Chooses the version for a pool whose `alias` resolves to `resolved`. The choice is unproven only if `can_wait`
    /// and the earlier stages are going to prove it, or if there is no other.
    pub fn choose_version(
        &self,
        alias: VersionAlias,
        resolved: &str,
        running: Option<&str>,
        can_wait: bool,
    ) -> VersionChoice {
        let lagging_stages = if running == Some(resolved) { Vec::new() } else { self.list_lagging_stages(resolved) };
        let pinning_stage = lagging_stages.iter().find(|stage| !stage.has_follower(alias));
        let newest_of_each = lagging_stages.iter().filter_map(|stage| stage.find_newest_proven());
        let proven = newest_of_each.min_by(|left, right| compare_versions(left, right));
        let version = match proven {
            _ if lagging_stages.is_empty() => resolved,
            Some(proven) if running.is_none_or(|running| compare_versions(proven, running).is_gt()) => proven,
            _ if can_wait && pinning_stage.is_none() => resolved,
            _ => running.unwrap_or(resolved),
        };
        let pinning_stage = if version == resolved { None } else { pinning_stage };
        VersionChoice {
            version: version.to_owned(),
            pinning_stage: pinning_stage.map(|stage| stage.description.clone()),
        }
    }

    /// An earlier follower of the same alias that has yet to see what `followed` resolved to, and its stage.
    pub(super) fn find_outdated_follower(&self, followed: &FollowedVersion) -> Option<(&str, &Follower)> {
        let is_outdated = |follower: &&Follower| {
            follower.alias == followed.alias
                && has_missed_version(follower.alias, &follower.resolved, &followed.resolved)
        };
        self.0.iter().find_map(|stage| Some((stage.description.as_str(), stage.followers.iter().find(is_outdated)?)))
    }

    /// A stage that follows the same alias and has no Ready node on the target of `followed`.
    pub(super) fn find_unproven_stage(&self, followed: &FollowedVersion) -> Option<&str> {
        let mut lagging_stages = self.list_lagging_stages(&followed.target).into_iter();
        lagging_stages.find(|stage| stage.has_follower(followed.alias)).map(|stage| stage.description.as_str())
    }
}

impl SequenceIndex {
    /// What the stages before `stages` have done with the source named `source`.
    pub fn read_source_versions(&self, stages: &[StageId], source: &str) -> SourceVersions {
        let earlier_stages = self.list_earlier_stages(stages).into_iter();
        SourceVersions(earlier_stages.filter_map(|stage| StageVersions::from_stage(stage, source)).collect())
    }
}
