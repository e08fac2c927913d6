//! A model of one AWS account with one EKS cluster.

pub mod catalog;
mod model;
mod nodegroups;
mod state;

pub use model::{AwsModel, MutationRecord};
pub use state::{AwsState, Creator, StoredNodegroup};
