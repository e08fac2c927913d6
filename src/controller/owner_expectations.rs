//! The state that each notified MachinePool or Machine is expected to reach.

use crate::api::{
    kind::ObjectKey,
    parents::{MachineOwner, PoolStateDigest},
};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    mem::{Discriminant, discriminant},
};
use tokio::sync::mpsc;

/// The state of an owner once Cluster API has reconciled it.
#[derive(Clone, Debug, PartialEq)]
pub enum Expectation {
    /// `None` for a pool that is not ready, from which Cluster API copies nothing.
    PoolState(Option<PoolStateDigest>),
    SecretName(String),
    /// A terminating owner is removed once its pool is.
    Deleted,
}

impl Expectation {
    pub fn is_unmet_by(&self, owner: &MachineOwner) -> bool {
        match self {
            Self::PoolState(None) => false,
            Self::PoolState(Some(expected)) => !owner.is_deleting && *expected != owner.pool_state,
            Self::SecretName(expected) => owner.data_secret_name.as_ref() != Some(expected),
            Self::Deleted => owner.is_deleting,
        }
    }
}

pub struct Notification {
    pub owner: ObjectKey,
    pub expectation: Expectation,
}

impl Notification {
    fn build_key(&self) -> (ObjectKey, Discriminant<Expectation>) {
        (self.owner.clone(), discriminant(&self.expectation))
    }
}

#[derive(Default)]
pub struct OwnerExpectations {
    /// Prevents endless patches of an owner that never meets its expectation.
    latest: Mutex<HashMap<(ObjectKey, Discriminant<Expectation>), Expectation>>,
    /// Connected only while this process is the leader.
    sender: Mutex<Option<mpsc::UnboundedSender<Notification>>>,
}

impl OwnerExpectations {
    pub(super) fn open_channel(&self) -> mpsc::UnboundedReceiver<Notification> {
        let (sender, receiver) = mpsc::unbounded_channel();
        *self.sender.lock() = Some(sender);
        receiver
    }

    /// Queues `notification`, unless it repeats the previous expectation and `has_changed` is false.
    pub(super) fn submit(&self, notification: Notification, has_changed: bool) {
        let previous = self.latest.lock().insert(notification.build_key(), notification.expectation.clone());
        let is_repeat = previous.as_ref() == Some(&notification.expectation) && !has_changed;
        if !is_repeat && let Some(sender) = &*self.sender.lock() {
            sender.send(notification).ok();
        }
    }

    pub(super) fn is_latest(&self, notification: &Notification) -> bool {
        self.latest.lock().get(&notification.build_key()) == Some(&notification.expectation)
    }

    pub(super) fn remove(&self, notification: &Notification) {
        self.latest.lock().remove(&notification.build_key());
    }
}
