//! The fields that are deserialized from each kind, and their conversion to the compact views. Serde skips every other
//! field, so a full object is never allocated.

mod common;
mod objects;
mod pod;
mod quantity;
#[cfg(test)]
mod tests;

pub use common::{ApiObject, Interner};
pub use objects::{Budget, DaemonSet, Deployment, Node, ReplicaSet, StatefulSet, Volume, VolumeAttachment};
pub use pod::Pod;
