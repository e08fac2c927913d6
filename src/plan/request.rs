//! What the planner is asked to plan.

use super::policy::PlanPolicy;
use crate::{
    api::{binding::Binding, status::PoolStatus},
    model::desired::ResolvedPool,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanScope {
    /// Request no more data once the next mutation is known.
    NextStep,
    /// Find every difference.
    Everything,
}

#[derive(Clone, Copy)]
pub struct PlanRequest<'a> {
    pub pool: &'a ResolvedPool,
    /// The binding that the object has.
    pub stored_binding: Option<&'a Binding>,
    pub status: &'a PoolStatus,
    pub policy: &'a PlanPolicy,
    pub scope: PlanScope,
}
