//! `ekspool userdata`.

use crate::{
    api::{
        diagnostic::{Diagnostic, Reason, Severity},
        kind::{Kind, ObjectKey},
    },
    cli::{
        connection::{KubeSession, require_pool},
        dry_run::{DryRunArgs, Overlay},
        manifest::FileArgs,
        output,
    },
    util::text::join_items,
};
use anyhow::bail;
use std::process::ExitCode;

const USER_DATA_REASONS: [Reason; 3] = [Reason::UserDataInvalid, Reason::TemplateSuspect, Reason::AwaitsNextRoll];

#[derive(clap::Args)]
pub struct Args {
    /// Name of the pool [default: the only pool in the files]
    #[arg(required_unless_present = "paths")]
    name: Option<String>,
    #[command(flatten)]
    files: FileArgs,
    /// Print the user data that the node group currently runs, even if a rollout is pending
    #[arg(long)]
    running: bool,
    #[command(flatten)]
    dry_run: DryRunArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (session, runner) = args.dry_run.build_runner(&args.files.read_all()?).await?;
    let key = select_pool(args.name.as_deref(), &session, &runner.overlay)?;
    let pool = require_pool(&runner.overlay, &key).await?;
    let dry_run = runner.plan_pool(&pool).await?.ensure_complete()?;
    let report = &dry_run.report;
    if pool.spec.aws_launch_template.is_none() && pool.spec_error.is_none() {
        output::print_to_stderr(format_args!("pool {key} has no launch template: its nodes run only EKS's bootstrap"));
        return Ok(ExitCode::SUCCESS);
    }
    // The planner does not evaluate the launch template while EKS is creating the node group.
    let use_running_template = args.running || dry_run.find_diagnostic(Reason::Creating).is_some();
    let template_data =
        if use_running_template { dry_run.running_template.as_ref() } else { report.template_data.as_deref() };
    let Some(template_data) = template_data else {
        let causes = join_items(&report.diagnostics, "; ");
        let cause = if causes.is_empty() { "its node group does not exist yet" } else { &causes };
        bail!("pool {key} has no user data to show: {cause}");
    };
    match &template_data.user_data {
        Some(user_data) => output::print(&user_data.to_printable_text())?,
        None => output::print_to_stderr(format_args!("the launch template of pool {key} has no user data")),
    }
    if template_data.image_id.is_none() {
        output::print_to_stderr(
            "note: the launch template has no AMI, so EKS selects one and appends its own bootstrap",
        );
    }
    // The diagnostics describe the desired user data, which differs from the running one while a rollout is pending.
    if args.running && !report.rollout_changes.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    Ok(print_user_data_diagnostics(&report.diagnostics))
}

fn print_user_data_diagnostics(diagnostics: &[Diagnostic]) -> ExitCode {
    let mut exit_code = ExitCode::SUCCESS;
    for diagnostic in diagnostics.iter().filter(|diagnostic| USER_DATA_REASONS.contains(&diagnostic.reason)) {
        if diagnostic.severity() == Severity::Stalled {
            output::print_error(diagnostic);
            exit_code = ExitCode::FAILURE;
        } else {
            output::print_warning(diagnostic);
        }
    }
    exit_code
}

/// Prefers a pool in the files, whose namespace may differ from the session's.
fn select_pool(name: Option<&str>, session: &KubeSession, overlay: &Overlay) -> anyhow::Result<ObjectKey> {
    let requested = name.map(|name| session.parse_pool_key(name));
    let matches_name = |key: &ObjectKey| requested.as_ref().is_none_or(|requested| requested.name == key.name);
    let candidates: Vec<_> = overlay.edits.keys().filter(|key| key.kind == Kind::Pool && matches_name(key)).collect();
    match (candidates.as_slice(), requested) {
        ([only], _) => Ok((*only).clone()),
        (_, Some(requested)) => Ok(requested),
        (_, None) => bail!("the files contain {} pools: specify the NAME of the one to show", candidates.len()),
    }
}
