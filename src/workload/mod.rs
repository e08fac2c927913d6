//! A workload cluster's API: authentication, watches that exist only while a pool needs them, cordon and eviction.

mod access;
mod client;
mod connection;
mod decode;
mod mutations;
mod token;
mod watch;

pub use client::{ClusterEndpoint, WorkloadClient};
pub use connection::{ClusterState, Connection};
pub use token::{TokenSigner, TokenSource};
