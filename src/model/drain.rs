//! The state of a drain, on each Node and in memory, and the requests that advance it.

use super::scheduling::SharedString;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The timeout of one request to a workload cluster.
pub const REQUEST_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
/// The delay before a failed request is repeated. A watch shows the request's effect, if any, within this time.
pub const RETRY_DELAY: SignedDuration = SignedDuration::from_secs(5);

/// The Node annotation `ekspool.dev/drain`. A pod is recorded before it is evicted, so a crash loses no eviction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeDrainRecord {
    /// `<namespace>/<name>`.
    pub pool: String,
    pub cordoned_at: Timestamp,
    /// When the Node joined a batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Timestamp>,
    /// By `<kind> <namespace>/<name>`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub workloads: BTreeMap<String, WorkloadRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadRecord {
    /// The workload's Ready pods in the whole cluster before its first eviction.
    pub ready_before: i32,
    /// The UIDs of its pods on this Node. Those that are terminating or deleted count as evicted.
    pub pods: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DrainAction {
    PatchNode(NodePatch),
    RemovePod(PodRemoval),
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodePatch {
    pub name: SharedString,
    /// A precondition, so that a concurrent cordon by another client is never recorded as ekspool's.
    pub resource_version: String,
    pub change: NodeChange,
}

#[derive(Clone, Debug, PartialEq)]
pub enum NodeChange {
    Record {
        record: NodeDrainRecord,
        cordon: bool,
        exclude_from_load_balancers: bool,
    },
    /// Removes ekspool's annotations.
    Restore {
        uncordon: bool,
        include_in_load_balancers: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodRemoval {
    /// `<namespace>/<name>`.
    pub pod: SharedString,
    /// A precondition, because a StatefulSet's next pod has the same name.
    pub uid: String,
    /// Deletes the pod, which bypasses its budget.
    pub is_forced: bool,
    pub budget: Option<BudgetVersion>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BudgetVersion {
    pub key: SharedString,
    pub resource_version: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RequestState {
    InFlight,
    Accepted,
    /// 404 or 409: the object is deleted, or differs from the precondition.
    Stale,
    /// The request had no effect.
    Rejected(String),
    /// No response, or a server error. The request may have had its effect.
    Failed(String),
}

#[derive(Clone, Debug)]
pub struct TrackedRequest<T> {
    pub request: T,
    pub state: RequestState,
    pub retry_at: Timestamp,
    /// The latest error, which is kept while a retry is in flight.
    pub error: Option<String>,
}

impl<T> TrackedRequest<T> {
    /// A request whose future is dropped gets no response, so `InFlight` expires too.
    fn start(request: T, previous: Option<Self>, now: Timestamp) -> Self {
        let error = previous.and_then(|previous| previous.error);
        Self { request, state: RequestState::InFlight, retry_at: now + REQUEST_TIMEOUT + RETRY_DELAY, error }
    }

    fn finish(&mut self, state: RequestState, now: Timestamp) {
        self.error = match &state {
            RequestState::Rejected(message) | RequestState::Failed(message) => Some(message.clone()),
            RequestState::InFlight | RequestState::Accepted | RequestState::Stale => None,
        };
        self.retry_at = if state == RequestState::Accepted { Timestamp::MAX } else { now + RETRY_DELAY };
        self.state = state;
    }

    pub fn may_have_effect(&self, now: Timestamp) -> bool {
        now < self.retry_at && !matches!(self.state, RequestState::Rejected(_))
    }
}

/// The requests whose effect the watches have not shown yet. The pools of one connection share it, so that their
/// evictions count against the same implicit budgets.
#[derive(Clone, Debug, Default)]
pub struct RequestLog {
    /// By pod UID.
    pub removals: HashMap<String, TrackedRequest<PodRemoval>>,
    /// By Node name.
    pub node_patches: HashMap<SharedString, TrackedRequest<NodePatch>>,
}

impl RequestLog {
    pub fn record_request(&mut self, action: &DrainAction, now: Timestamp) {
        match action {
            DrainAction::PatchNode(patch) => {
                let previous = self.node_patches.remove(&patch.name);
                self.node_patches.insert(patch.name.clone(), TrackedRequest::start(patch.clone(), previous, now));
            }
            DrainAction::RemovePod(removal) => {
                let previous = self.removals.remove(&removal.uid);
                self.removals.insert(removal.uid.clone(), TrackedRequest::start(removal.clone(), previous, now));
            }
        }
    }

    /// Ignores the response to a request that a later one has superseded.
    pub fn record_response(&mut self, action: &DrainAction, state: RequestState, now: Timestamp) {
        match action {
            DrainAction::PatchNode(patch) => {
                if let Some(tracked) = self.node_patches.get_mut(&patch.name)
                    && tracked.request == *patch
                {
                    tracked.finish(state, now);
                    // A patch that changes nothing causes no watch event, so an accepted one expires too.
                    tracked.retry_at = now + RETRY_DELAY;
                }
            }
            DrainAction::RemovePod(removal) => {
                if let Some(tracked) = self.removals.get_mut(&removal.uid)
                    && tracked.request == *removal
                {
                    tracked.finish(state, now);
                }
            }
        }
    }
}

/// Since when each moved workload has had fewer pods than replicas. No object records this time, so a restart of the
/// operator restarts it, which can only delay a timeout.
pub type MissingPodTimes = BTreeMap<String, Timestamp>;
