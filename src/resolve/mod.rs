//! From Kubernetes objects to the desired node group. Nothing here calls AWS.

mod autoscaler;
pub mod bootstrap;
mod desired;
pub mod identity;
pub mod intent;
mod parent_edits;
pub mod parents;
mod pool;
pub mod workload_token;

pub use identity::{AccessSettings, StandaloneAccess};
pub use parent_edits::has_unobserved_parent_edit;
pub use pool::{Resolution, check_lost_fields, resolve_location, resolve_pool, resolve_pool_with_intent};
