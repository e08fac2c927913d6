//! The reconciler of `AWSManagedMachinePool` objects.

mod environment;
mod events;
mod live;
mod publisher;
mod reconciler;

pub use environment::{PoolEnvironment, PoolStore};
pub use live::reconcile;
pub use reconciler::{PoolOutcome, reconcile_pool};
