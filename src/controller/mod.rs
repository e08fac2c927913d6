//! One reconciler per kind, and the mapping from watch events to reconcile requests.

mod cluster;
mod config;
mod context;
pub mod drain;
mod drain_runner;
mod eksconfig;
mod extension_values;
mod instance_poll;
mod instances;
mod leader;
mod owner;
mod owner_expectations;
pub mod pool;
mod reconcilers;
mod sequence;
mod sequence_state;
mod triggers;

pub use config::{ClaimMode, Config};
pub use context::{Context, ControllerMetrics, WorkQueues};
pub use drain_runner::{DrainMetrics, run_drain_tasks};
pub use leader::run_while_leader;
pub use triggers::handle_cache_events;
