//! The operator process: start-up, configuration, task supervision, health endpoints and the metrics registry.

mod ca_bundle;
pub mod config;
mod health;
pub mod intervals;
pub mod logging;
mod metrics;
pub(crate) mod pool_metrics;
mod startup;
mod supervisor;

pub use startup::run_operator;
