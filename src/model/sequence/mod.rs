//! RolloutSequences: which pools each stage has, and whether a pool's rollout may start. Everything here is pure.

mod followers;
mod gate;
mod index;
mod member_state;
mod policy;
mod pool_groups;
mod status;
#[cfg(test)]
mod tests;
mod versions;

pub use followers::VersionTracker;
pub use gate::{RolloutRequest, StageWait, WaitCause};
pub use index::{IndexedPool, PoolStages, SequenceIndex, StageId};
pub use member_state::MemberState;
pub use policy::{SequencePolicy, StagePolicy, compute_approval_digest};
pub use status::SequenceReport;
pub use versions::SourceVersions;
