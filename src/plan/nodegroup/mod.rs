//! The sub-planners for the node group itself.

pub mod adoption;
pub mod attempts;
pub mod cause;
pub mod config;
pub mod creation;
pub mod gates;
pub mod immutable;
pub mod instances;
pub mod network;
pub mod ownership;
pub mod restore;
pub mod rollout;
pub mod target;
