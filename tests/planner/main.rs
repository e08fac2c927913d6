//! The pool reconciler against in-memory models of AWS and Kubernetes, with no process and a simulated clock.

mod aws;
mod edge_cases;
mod environment;
mod expected;
mod invariants;
mod kubernetes;
mod preflight;
mod replacement;
mod sequences;
mod simulation;
mod templates;
mod workload;
