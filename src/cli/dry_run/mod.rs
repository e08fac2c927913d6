//! Runs the controller's resolver and planner without mutating anything. `plan`, `userdata` and `doctor` use it.

mod merge;
mod overlay;
mod prune;
mod runner;
mod sequences;

use super::{
    aws_session::AwsArgs,
    connection::{KubeSession, NamespaceArgs},
    installation::OperatorSettings,
    manifest::Document,
};
use crate::{
    admission::mutate::ClaimScope,
    api::{
        binding::NodegroupLocation,
        diagnostic::{Diagnostic, Reason},
    },
    controller::ClaimMode,
    model::{
        account::AwsError, desired::DesiredNodegroup, launch_template::LaunchTemplateData, mutation::FieldChange,
        nodegroup::Nodegroup,
    },
    operator::config::RoleFlags,
    plan::{ObservedNodegroup, PlanReport},
};
use anyhow::bail;
use merge::ApplyMethod;
use overlay::ApplyOptions;
pub use overlay::Overlay;
pub use prune::{PruneScope, PrunedPool};
pub use runner::DryRunner;

/// How the manifests would be applied, and the operator flags that affect the result.
#[derive(Clone, Debug, clap::Args)]
pub struct DryRunArgs {
    /// How the manifests are merged with the live objects
    #[arg(long, value_enum, default_value_t = ApplyMethod::Apply)]
    method: ApplyMethod,
    /// Value of the operator's --claim flag [default: inferred from its webhook configuration]
    #[arg(long, value_enum)]
    claim: Option<ClaimMode>,
    #[command(flatten)]
    roles: RoleFlags,
    #[command(flatten)]
    aws: AwsArgs,
    #[command(flatten)]
    namespace_args: NamespaceArgs,
}

impl DryRunArgs {
    pub async fn build_runner(&self, documents: &[Document]) -> anyhow::Result<(KubeSession, DryRunner)> {
        let session = self.namespace_args.connect().await?;
        let claim_scope =
            self.claim.map(|mode| if mode == ClaimMode::All { ClaimScope::Everything } else { ClaimScope::OnRequest });
        let operator = OperatorSettings::discover(&session.client, claim_scope).await;
        let options = ApplyOptions {
            default_namespace: &session.namespace,
            required_namespace: self.namespace_args.namespace.as_deref(),
            method: self.method,
            operator: &operator,
        };
        let overlay = Overlay::from_documents(session.client.clone(), documents, &options).await?;
        let runner = DryRunner::new(overlay, operator, self.aws.open_session().await, self.roles).await?;
        Ok((session, runner))
    }

    /// The value of `--namespace`.
    pub fn namespace(&self) -> Option<&str> {
        self.namespace_args.namespace.as_deref()
    }

    /// Removes the pools that `scope` prunes from `overlay`.
    pub async fn prune_pools(&self, overlay: &mut Overlay, scope: &PruneScope) -> anyhow::Result<()> {
        overlay.pruned_pools = prune::find_pruned_pools(overlay, scope, self.method).await?;
        Ok(())
    }
}

/// The planner's result for one pool.
#[derive(Default)]
pub struct DryRun {
    pub report: PlanReport,
    pub location: Option<NodegroupLocation>,
    /// Unset if the pool is invalid or its parents are incomplete.
    pub desired: Option<Box<DesiredNodegroup>>,
    /// The data of the launch template version that the node group runs.
    pub running_template: Option<LaunchTemplateData>,
    pub failed_reads: Vec<AwsError>,
    /// The replacement in progress would change to phase `RollingBack`.
    pub starts_rollback: bool,
}

impl DryRun {
    /// The result for a pool that does not reach the planner.
    fn from_diagnostics(diagnostics: Vec<Diagnostic>) -> Self {
        Self { report: PlanReport { diagnostics, ..PlanReport::default() }, ..Self::default() }
    }

    pub fn nodegroup(&self) -> Option<&Nodegroup> {
        match &self.report.nodegroup {
            ObservedNodegroup::Present(nodegroup) => Some(nodegroup),
            ObservedNodegroup::Absent | ObservedNodegroup::Unknown => None,
        }
    }

    pub fn find_diagnostic(&self, reason: Reason) -> Option<&Diagnostic> {
        self.report.diagnostics.iter().find(|diagnostic| diagnostic.reason == reason)
    }

    pub fn find_in_place_change(&self, field: &str) -> Option<&FieldChange> {
        self.report.in_place_changes.iter().find(|change| change.field.as_str() == field)
    }

    /// Fails if an AWS read failed. That is a problem of the caller's access, and must not be reported as the pool's.
    pub fn ensure_complete(self) -> anyhow::Result<Self> {
        if let Some(failure) =
            self.find_diagnostic(Reason::AccessDenied).or(self.find_diagnostic(Reason::AwsUnavailable))
        {
            bail!("{failure}");
        }
        if let Some(error) = self.failed_reads.first() {
            bail!("{error}");
        }
        Ok(self)
    }
}
