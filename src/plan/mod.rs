//! The planner: a pure function from the desired state, the observed state and the time to the next action.
//!
//! Each concern is a function from a read-only `PlanInput` to a `SubPlan`. `pool.rs` orders and merges them. A blocked
//! concern reports a diagnostic and the others continue, so a missing launch template never prevents scaling.

mod binding_change;
pub mod conditions;
mod deleted_pool;
mod deletion;
pub mod drain;
mod effects;
mod hand_back;
mod history;
mod iam_role;
mod input;
pub mod launch_template;
mod lifecycle_hooks;
mod merged_plan;
mod mutation;
mod nodegroup;
mod policy;
mod pool;
mod replacement;
mod report;
mod request;
mod requeue;
mod sequence;
mod size_control;
pub mod status;
mod sub_plan;
mod tags;

pub use merged_plan::{NextAction, Plan};
pub use mutation::PlannedMutation;
pub use nodegroup::attempts::{can_force_unblock, describe_errors};
pub use policy::{PlanPolicy, RequeueIntervals};
pub use pool::plan_pool;
pub use report::{ObservedNodegroup, PlanReport};
pub use request::{PlanRequest, PlanScope};
pub use requeue::{PlannedRequeue, compute_requeue};
