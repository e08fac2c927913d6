//! A model of a management cluster.

mod manifests;
mod store;

pub use manifests::{NAMESPACE, StaleOwners};
pub use store::ManagementCluster;
