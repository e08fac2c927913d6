//! End-to-end scenarios on the sandbox. They observe the operator only through the API server and the AWS call log.

mod admission;
mod aws_behavior;
mod beside_capa;
mod bootstrap;
mod byo;
mod capa_upstream;
mod cli;
mod environment;
mod faults;
mod generated;
mod iam_policy;
mod identities;
mod install;
mod lifecycle;
mod live;
mod managed;
mod manifests;
mod moto;
mod replacement;
mod roles;
mod rollouts;
mod running;
mod safety;
mod schema;
mod settings;
