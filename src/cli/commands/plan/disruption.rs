//! Warnings about changes that are applied in place and still end pods.

use crate::{
    api::diagnostic::{Diagnostic, Reason},
    cli::dry_run::DryRun,
    model::{mutation::FieldChange, nodegroup::Effect},
    util::text::{format_count, join_items},
};

pub fn list_disruption_warnings(dry_run: &DryRun) -> impl Iterator<Item = Diagnostic> {
    [check_scale_down(dry_run), check_no_execute_taints(dry_run)].into_iter().flatten()
}

fn check_scale_down(dry_run: &DryRun) -> Option<Diagnostic> {
    let change = dry_run.find_in_place_change(FieldChange::DESIRED_SIZE)?;
    let (from, to) = (change.from.as_i64()?, change.to.as_i64()?);
    (to < from).then(|| {
        Reason::ScalesDown.with_message(format!(
            "scaling from {from} to {to} terminates {}, even if a PodDisruptionBudget blocks an eviction",
            format_count(from - to, "node")
        ))
    })
}

fn check_no_execute_taints(dry_run: &DryRun) -> Option<Diagnostic> {
    dry_run.find_in_place_change("taints")?;
    let running = &dry_run.nodegroup()?.settings;
    let added = dry_run.desired.as_ref()?.taints.difference(&running.taints);
    let evicting: Vec<_> = added.filter(|taint| taint.effect == Effect::NoExecute).collect();
    (!evicting.is_empty() && running.sizes.desired > 0).then(|| {
        Reason::EvictsPods.with_message(format!(
            "the pods on {} that do not tolerate {} are deleted at once, regardless of PodDisruptionBudgets",
            format_count(running.sizes.desired, "node"),
            join_items(evicting, " and ")
        ))
    })
}
