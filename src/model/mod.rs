//! Plain data: the desired and the observed state, the queries that read it, and the mutations that change it.

pub mod account;
pub mod ami;
pub mod bearer_token;
pub mod cluster_snapshot;
pub mod desired;
pub mod drain;
pub mod launch_template;
pub mod mutation;
pub mod nodegroup;
pub mod observed;
pub mod pool_state;
mod release;
pub mod replacement;
pub mod scheduling;
pub mod sequence;
pub mod trust_bundle;
pub mod window;
pub mod workload;

pub type Tags = std::collections::BTreeMap<String, String>;
