//! Fetches the results of the planner's queries until it has a plan. The controller and `ekspool plan` share this.

mod aws_api;
pub mod fleet;
mod observer;
mod sequence;
pub mod workload;

pub use aws_api::{AwsApi, read_cluster_join};
pub use observer::{Observer, WorkloadReader};
