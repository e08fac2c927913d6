//! The management cluster: a real control plane, and the operator as a process that connects to it.

pub(crate) mod access;
pub(crate) mod cluster;
mod control_plane;
pub(crate) mod crds;
mod deployments;
mod machine_pools;
mod minimal_crds;
pub(crate) mod objects;
mod operator;
mod pod;
mod proxy;
pub(crate) mod servers;
mod webhook_service;

pub use control_plane::{CommandOutput, ControlPlane, ControlPlaneOptions};
pub use crds::Crds;
pub use deployments::DeploymentController;
pub use operator::{Operator, OperatorOptions, Timers};
pub use proxy::{Proxy, WriteRequest};

/// The namespace that `config/base` installs into.
pub const OPERATOR_NAMESPACE: &str = "ekspool-system";
/// The name that `config/base` gives the ServiceAccount and everything else.
const DEFAULT_NAME: &str = "ekspool";
