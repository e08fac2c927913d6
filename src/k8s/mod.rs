//! Access to the management cluster: client, cache, watches, CRD installation, object patches and Events.

pub mod cache;
pub mod capa_exemption;
pub mod client;
pub mod crd_guard;
pub mod crd_install;
pub mod crd_status;
mod field_ownership;
pub mod installation;
pub mod overlap;
pub mod patcher;
pub mod recorder;
mod repair;
pub mod sequences;
pub mod shard;
pub mod watch;
