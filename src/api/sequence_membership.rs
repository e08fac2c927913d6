//! What a pool reports to the RolloutSequences that select it. The doc comments are the text of `kubectl explain`.

use super::time::Time;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MembershipStatus {
    /// The pool's stages, each as <sequence>/<stage>.
    pub stages: Vec<String>,
    /// Why a sequence delays the pending rollout.
    pub wait: Option<String>,
    /// The launch template, AMI and Kubernetes versions that later stages compare theirs with.
    pub sources: Vec<SourceStatus>,
    /// When the pool was scaled up from zero. It is unset once one of the nodes is known to be Ready.
    #[schemars(with = "Option<Time>")]
    pub unverified_since: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    /// What the versions belong to: a launch template, an AMI type with its Kubernetes version, or Kubernetes.
    pub name: String,
    /// The version that the nodes run.
    pub running: Option<String>,
    /// Set if the pool follows new versions automatically.
    pub followed: Option<FollowedVersion>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct FollowedVersion {
    /// What the pool follows.
    pub alias: VersionAlias,
    /// The version that the alias last resolved to.
    pub resolved: String,
    /// The version that the pool is to run. It differs from resolved while earlier stages have not proven that one.
    pub target: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum VersionAlias {
    Latest,
    Default,
    Recommended,
    ControlPlane,
}
