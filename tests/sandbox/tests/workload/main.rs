//! The workload cluster: its Nodes, kubelet and authentication, and EKS's drains.

mod access;
mod drains;
mod fixture;
mod nodes;
mod pods;
