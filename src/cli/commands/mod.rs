//! The subcommands. The doc comments on `Command` and on each module's `Args` are the `--help` text.

mod completions;
mod crds;
mod doctor;
mod import;
mod plan;
mod release;
mod retry;
mod rollout;
mod run;
mod status;
mod takeover;
mod userdata;
mod validate;

use super::pool_request::PoolRequestArgs;
use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate manifests offline, without a cluster or AWS
    Validate(validate::Args),
    /// Show how applying manifests would change the node groups
    ///
    /// Only reads from Kubernetes and AWS. The exit code is 0 for no change, 2 for changes, and 1 for a rejected pool or an
    /// error.
    Plan(plan::Args),
    /// List the pools, or show the details of one pool
    Status(status::Args),
    /// Generate pool manifests from existing node groups or from ACK Nodegroup manifests
    ///
    /// Settings that cannot be converted are reported on standard error. The exit code is 2 if a node group was skipped.
    Import(import::Args),
    /// Print the decoded user data of a pool, and the errors and warnings found in it
    Userdata(userdata::Args),
    /// List a pool's past rollouts, or restart or continue one
    #[command(subcommand)]
    Rollout(rollout::Command),
    /// Retry a pool's failed creation, update, replacement or deletion
    ///
    /// A failed update gets three more attempts. A node group in CREATE_FAILED or DELETE_FAILED is deleted and created again.
    Retry(retry::Args),
    /// Transfer ownership of a pool's node group from another management cluster to this one
    ///
    /// Use it after restoring pools into a new management cluster, where they are Stalled with NodegroupNotOwned. The
    /// transfer only changes tags. The pool in the previous management cluster, if it still exists, becomes Stalled.
    Takeover(PoolRequestArgs),
    /// Let pools be deleted while no operator is running, and keep their node groups
    ///
    /// Removes the finalizer of pools that are being deleted, and calls no AWS API. Use it when a namespace or a CRD stays
    /// Terminating after the operator was uninstalled. It fails for a pool whose operator is running.
    Release(release::Args),
    /// Check the installation, your AWS credentials, the AWS read permissions and access to the workload clusters
    Doctor(doctor::Args),
    /// Print a shell completion script
    Completions(completions::Args),
    /// Run the operator
    Run(Box<run::Args>),
    /// Install or print the CRDs
    #[command(subcommand)]
    Crds(crds::Command),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Validate(args) => validate::run(&args),
            Self::Plan(args) => plan::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Import(args) => import::run(args).await,
            Self::Userdata(args) => userdata::run(args).await,
            Self::Rollout(command) => rollout::run(command).await,
            Self::Retry(args) => retry::run(args).await,
            Self::Takeover(args) => takeover::run(args).await,
            Self::Release(args) => release::run(args).await,
            Self::Doctor(args) => doctor::run(args).await,
            Self::Completions(args) => completions::run(&args),
            Self::Run(args) => run::run(*args).await,
            Self::Crds(command) => crds::run(command).await,
        }
    }
}
