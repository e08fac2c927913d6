//! A pool's part in the RolloutSequences that select it: its gate, the versions that it may follow, and its reports.

mod control_plane;
mod membership;
pub(super) mod versions;

pub(super) use control_plane::follow_control_plane;
pub(super) use membership::{MembershipChange, check_stage_gate, plan_membership};
