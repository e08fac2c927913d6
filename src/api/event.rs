//! The Kubernetes Events that ekspool publishes.

use super::{
    diagnostic::{Diagnostic, Reason},
    status::{Condition, ConditionType},
};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum EventType {
    Normal,
    Warning,
}

/// The reason of an Event that reports an action or a transition. The doc comments are the Event reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray, strum::EnumMessage)]
pub enum Transition {
    /// A node group, launch template or IAM role was created.
    Created,
    /// A change that replaces no node was sent to AWS.
    Updated,
    /// A node group, launch template or IAM role was deleted.
    Deleted,
    /// A change made outside ekspool was reverted.
    DriftRepaired,
    /// A rollout started.
    Rolling,
    /// A rollout succeeded.
    Rolled,
    /// A rollout failed. The message has EKS's errors.
    RollFailed,
    /// An update of sizes, labels, taints, or update and repair settings failed.
    ConfigUpdateFailed,
    /// The pool adopted an existing node group, or took it over from CAPA or from another management cluster.
    TakenOn,
    /// The pool was returned to CAPA.
    HandedBack,
    /// Extension fields that the API server had erased were restored from their recorded values.
    FieldsRestored,
    /// The pool was deleted and its node group was kept. The message gives the cause.
    Retained,
    /// The node group was deleted outside ekspool, and is recreated with its last size, template version and AMI release.
    DeletedOutside,
    /// A replacement started.
    ReplacementStarted,
    /// A replacement entered the phase that the message names.
    ReplacementProgressed,
    /// A replacement finished, and the old node group is deleted.
    Replaced,
    /// A replacement is being rolled back. The message gives the cause.
    RollbackStarted,
    /// A rollback finished, and the new node group is deleted.
    RolledBack,
    /// The nodes of a deleted pool are being drained.
    DrainStarted,
    /// The node group of a deleted pool is deleted without a drain. The message gives the cause.
    DrainSkipped,
    /// On a Cluster: one of its node groups prevents EKS from deleting the cluster.
    BlockedByNodegroup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventReason {
    Transition(Transition),
    /// The reason of a `Stalled` or `Warning` condition.
    Condition(Reason),
}

impl fmt::Display for EventReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Transition(transition) => transition.fmt(f),
            Self::Condition(reason) => reason.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub event_type: EventType,
    pub reason: EventReason,
    pub message: String,
}

impl Event {
    pub fn new(event_type: EventType, transition: Transition, message: impl Into<String>) -> Self {
        Self { event_type, reason: EventReason::Transition(transition), message: message.into() }
    }

    /// One Event for each of `Stalled` and `Warning` that became true or whose message changed.
    pub fn from_condition_changes(before: &[Condition], after: &[Condition]) -> Vec<Self> {
        let is_new_problem = |condition: &&Condition| {
            let is_problem =
                [ConditionType::Stalled, ConditionType::Warning].iter().any(|kind| condition.r#type == kind.as_ref());
            let was_reported =
                before.iter().any(|old| old.r#type == condition.r#type && old.message == condition.message);
            is_problem && condition.is_true() && !was_reported
        };
        let to_event = |condition: &Condition| {
            Some(Self::from(&condition.parse_reason()?.with_message(condition.message.clone().unwrap_or_default())))
        };
        after.iter().filter(is_new_problem).filter_map(to_event).collect()
    }
}

impl From<&Diagnostic> for Event {
    fn from(diagnostic: &Diagnostic) -> Self {
        let reason = EventReason::Condition(diagnostic.reason);
        Self { event_type: EventType::Warning, reason, message: diagnostic.to_string() }
    }
}
