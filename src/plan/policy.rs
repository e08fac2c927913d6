//! The operator settings that the planner reads.

use jiff::SignedDuration;

#[derive(Clone, Debug)]
pub struct PlanPolicy {
    /// How long a rollout waits for further edits.
    pub settle: SignedDuration,
    /// The delay after the first failed update. It doubles with each attempt.
    pub retry_backoff: SignedDuration,
    /// How long AWS may still return the state from before a mutation (ST-4, EC-8: reads are eventually consistent).
    pub consistency_window: SignedDuration,
    /// How long a takeover waits for CAPA to finish its last reconcile.
    pub takeover_wait: SignedDuration,
    /// How long a deletion waits for the workload cluster to answer before it skips the drain.
    pub drain_connect_timeout: SignedDuration,
    pub intervals: RequeueIntervals,
    pub max_rollouts_per_cluster: usize,
    pub create_roles: bool,
    pub allow_additional_policies: bool,
}

/// The intervals from which a plan's requeue time is computed.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequeueIntervals {
    /// The shortest interval between two reads of an operation that EKS is running.
    pub min_poll: SignedDuration,
    /// The longest such interval.
    pub max_poll: SignedDuration,
    /// The delay before a node group that is being created is first read.
    pub creation_poll_delay: SignedDuration,
    /// The interval between two drift checks of an idle pool.
    pub resync: SignedDuration,
}
