//! Replaces a node group with a new one. Blue is the old node group, and green the new one.
//!
//! The binding's own fields describe blue until blue is gone. Green is planned by the ordinary sub-planners, on a view
//! of the binding in which the two are swapped.

pub mod config;
pub mod deletion;
pub mod discovery;
mod drain;
mod green;
pub mod pair;
mod phases;
pub mod progress;
mod rollback;
pub mod start;
pub mod workload;
