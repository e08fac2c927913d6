//! YAML 1.1, as Kubernetes tools and cloud-init parse it: `on` is true and `0644` is 420.
//!
//! nodeadm and kubectl share a parser, so NodeConfigs and manifests share this reader.

mod outline;
mod read;
mod scalar;
mod write;

pub use outline::Outline;
#[cfg(test)]
pub use read::MAX_NESTING;
pub use read::{Error, ErrorKind, Node, Reader, RepeatedKey};
pub use write::write;
