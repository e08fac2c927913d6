//! ekspool turns `AWSManagedMachinePool` objects into EKS managed node groups. See `docs/architecture.md`.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod admission;
pub mod api;
pub mod aws;
pub mod cli;
pub mod controller;
pub mod k8s;
pub mod model;
pub mod observe;
pub mod operator;
pub mod plan;
pub mod resolve;
pub mod runtime;
pub mod userdata;
pub mod util;
pub mod validation;
pub mod webhook;
pub mod workload;

/// A proptest configuration with a fixed seed, so that every run tests the same cases.
#[cfg(test)]
fn build_seeded_config(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
