//! `ekspool rollout approve`.

use crate::{
    api::{kind::Kind, names, object::RolloutSequence, sequence::Approval},
    cli::{connection::NamespaceArgs, output::LineBuffer},
    k8s::client::ObjectReader,
    model::sequence::{SequenceIndex, StageId, compute_approval_digest},
    util::text::{format_count, join_items},
};
use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde_json::json;
use std::{collections::BTreeSet, process::ExitCode};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |arg| arg.hide(true)))]
pub struct Args {
    /// Name of the RolloutSequence
    sequence: String,
    /// Name of the stage
    stage: String,
    /// Print the rollouts that would be approved, and approve nothing
    #[arg(long)]
    dry_run: bool,
    // As with kubectl, a namespace is accepted and ignored for a cluster-scoped kind.
    #[command(flatten)]
    namespace_args: NamespaceArgs,
}

struct ApprovalRequest {
    digests: BTreeSet<String>,
    /// One for each pending rollout.
    descriptions: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (name, stage) = (&args.sequence, &args.stage);
    let client = args.namespace_args.connect().await?.client;
    let key = Kind::RolloutSequence.key("", name);
    let sequence = client.get::<RolloutSequence>(&key).await.with_context(|| format!("cannot read sequence {name}"))?;
    let sequence = sequence.with_context(|| format!("RolloutSequence {name} was not found"))?;
    let index = client.load_sequence_index(vec![sequence]).await;
    let index = index.with_context(|| format!("cannot list the pools and namespaces that sequence {name} selects"))?;
    let request = build_request(&index, name, stage)?;

    if !args.dry_run {
        let approval = Approval { approved_at: Timestamp::now(), targets: request.digests };
        let annotation = format!("{}{stage}", names::APPROVAL_PREFIX);
        let patch = json!({"metadata": {"annotations": {annotation: json!(approval).to_string()}}});
        let exists =
            client.merge_patch(&key, patch).await.with_context(|| format!("cannot annotate sequence {name}"))?;
        ensure!(exists, "RolloutSequence {name} was deleted");
    }
    let verb = if args.dry_run { "would approve" } else { "approved" };
    let count = format_count(request.descriptions.len(), "rollout");
    let mut lines = LineBuffer::default();
    lines.push_line(format_args!("{name}: {verb} {count} of stage {stage}"));
    for description in &request.descriptions {
        lines.push_line(format_args!("  {description}"));
    }
    lines.print()?;
    Ok(ExitCode::SUCCESS)
}

fn build_request(index: &SequenceIndex, name: &str, stage_name: &str) -> anyhow::Result<ApprovalRequest> {
    let sequence = index.find_sequence(name).with_context(|| format!("RolloutSequence {name} was not found"))?;
    ensure!(sequence.errors.is_empty(), "sequence {name} is invalid: {}", join_items(&sequence.errors, "; "));
    let Some((position, stage)) = sequence.stages.iter().enumerate().find(|(_, stage)| stage.name == stage_name) else {
        let names = join_items(sequence.stages.iter().map(|stage| &stage.name), ", ");
        bail!("sequence {name} has no stage {stage_name:?}: its stages are {names}");
    };
    ensure!(
        stage.needs_approval,
        "stage {stage_name} of sequence {name} needs no approval: it is not approval: Manual"
    );

    let mut request = ApprovalRequest { digests: BTreeSet::new(), descriptions: Vec::new() };
    for entry in index.list_stage_pools(&StageId { position, sequence: name.to_owned() }) {
        let (key, status) = (&entry.pool.key, &entry.pool.status);
        if let Some(pending) = &status.pending {
            request.digests.insert(compute_approval_digest(key, &pending.target));
            request.descriptions.push(format!("{key}: {}", pending.changes.join(", ")));
        }
        // An approved rollout that is in progress may fail, and its next attempt passes the gate again.
        if let Some(running) = status.running_rollout().filter(|running| stage.is_approved(key, &running.target)) {
            request.digests.insert(compute_approval_digest(key, &running.target));
        }
    }
    ensure!(
        !request.descriptions.is_empty(),
        "no pool of stage {stage_name} of sequence {name} has a pending rollout, and an approval covers only those"
    );
    request.descriptions.sort();
    Ok(request)
}
