//! A real Kubernetes control plane and a simulated AWS, on loopback, for the tests, the demo and the benchmark.

pub mod aws;
pub mod host;
mod kinds;
mod kubernetes;
mod repository;
mod seeds;
pub mod workload;

pub use kinds::{
    CLUSTER, CONTROL_PLANE, CRD, EKS_CONFIG, Kind, MACHINE_POOL, NODEADM_CONFIG, POOL, SECRET, SEQUENCE, merge_json,
};
pub use kubernetes::cluster::{ReadyCluster, build_default_identity};
pub use kubernetes::crds::wait_until_established;
pub use kubernetes::objects::{CLUSTER_LABEL, CapiVersion, apply, build_namespace};
pub use kubernetes::{
    CommandOutput, ControlPlane, ControlPlaneOptions, Crds, DeploymentController, OPERATOR_NAMESPACE, Operator,
    OperatorOptions, Proxy, Timers, WriteRequest,
};
pub use repository::{find_operator_binary, find_tool, get_repository_root, load_shipped_policy};
pub use seeds::get_seed_range;
