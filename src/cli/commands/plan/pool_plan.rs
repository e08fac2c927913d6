//! Converts a dry run into the plan of one pool. The serialized form is an entry of `ekspool plan -o json`.

use super::{
    creation::list_initial_values,
    disruption::list_disruption_warnings,
    spec_diff::SpecDiff,
    stall::{is_edited, is_unrelated_stall},
};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason, Severity},
        kind::ObjectKey,
        object::Pool,
        replacement::ReplacementPhase,
        status::SizeControl,
    },
    cli::dry_run::DryRun,
    model::{desired::DesiredSize, launch_template::LaunchTemplateData, mutation::FieldChange},
    plan::ObservedNodegroup,
    validation::impact::{Impact, SpecField},
};
use serde::{Serialize, Serializer};
use similar::TextDiff;

/// The pseudo-field of the change that reports the adoption of an existing node group.
pub const ADOPTION_FIELD: &str = "existingNodegroup";
pub const USER_DATA_FIELD: &str = "launchTemplate.userData";

/// The reasons that stop the planner before it has compared all fields.
const INCOMPLETE_PLAN_REASONS: [Reason; 4] =
    [Reason::WaitingForOwner, Reason::WaitingForControlPlane, Reason::WaitingForSecret, Reason::Creating];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Replace,
    Delete,
    /// The pool is deleted, and its node group is kept.
    Release,
    #[serde(rename = "refused")]
    Rejected,
    None,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolPlan {
    pub namespace: String,
    pub name: String,
    pub action: Action,
    /// The number of nodes that are created, replaced or deleted.
    #[serde(rename = "nodes")]
    pub node_count: i32,
    /// True if the pool is waiting for something, after which more changes may appear.
    pub partial: bool,
    /// True if the pool stays stalled for a cause that its status reports and that blocks no edit in the manifests.
    pub already_stalled: bool,
    pub changes: Vec<PlannedChange>,
    /// The kind and name of the object whose absence from the manifests deletes the pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pruned_object: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_cause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacement: Option<PlannedReplacement>,
    #[serde(rename = "notes", serialize_with = "serialize_with_severity")]
    pub diagnostics: Vec<Diagnostic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_data_diff: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedChange {
    #[serde(flatten)]
    pub change: FieldChange,
    pub replaces_nodes: bool,
    /// It changes what the operator may do later, and nothing in AWS.
    #[serde(rename = "policy", skip_serializing_if = "std::ops::Not::not")]
    pub is_policy: bool,
}

impl PlannedChange {
    pub fn in_place(change: FieldChange) -> Self {
        Self { change, replaces_nodes: false, is_policy: false }
    }

    fn rollout(change: FieldChange) -> Self {
        Self { replaces_nodes: true, ..Self::in_place(change) }
    }

    fn policy(change: FieldChange) -> Self {
        Self { is_policy: true, ..Self::in_place(change) }
    }
}

/// The replacement of the node group that the manifests start or roll back.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedReplacement {
    /// The node group that is drained and deleted.
    pub from: String,
    pub to: String,
    /// The number of nodes of `from`.
    #[serde(skip)]
    drained_node_count: Option<i32>,
    /// The number of nodes while both node groups exist. Unset if validation stopped before the new size was known.
    #[serde(rename = "peakNodes")]
    pub peak_node_count: Option<i32>,
    #[serde(rename = "rollback")]
    pub is_rollback: bool,
}

fn serialize_with_severity<S: Serializer>(diagnostics: &[Diagnostic], serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Entry<'a> {
        level: Severity,
        #[serde(flatten)]
        diagnostic: &'a Diagnostic,
    }
    serializer.collect_seq(diagnostics.iter().map(|diagnostic| Entry { level: diagnostic.severity(), diagnostic }))
}

impl PoolPlan {
    /// A plan without changes and diagnostics.
    pub fn new(key: &ObjectKey, action: Action) -> Self {
        Self {
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            action,
            node_count: 0,
            partial: false,
            already_stalled: false,
            changes: Vec::new(),
            pruned_object: None,
            release_cause: None,
            replacement: None,
            diagnostics: Vec::new(),
            user_data_diff: None,
        }
    }

    /// `pool` has the edits of the manifests, and `live_pool` does not.
    pub fn from_dry_run(pool: &Pool, live_pool: Option<&Pool>, dry_run: &DryRun) -> Self {
        let diff = SpecDiff::new(live_pool, pool);
        let stall_causes = list_stall_causes(dry_run);
        let already_stalled = !stall_causes.is_empty() && is_unrelated_stall(pool, dry_run, &diff, &stall_causes);
        let is_creation = stall_causes.is_empty() && creates_nodegroup(pool, dry_run);
        let mut changes = match is_creation {
            true => list_creation_changes(pool, dry_run),
            false => list_update_changes(pool, dry_run, &diff),
        };
        // An invalid edit is not stored, and no policy applies to a pool that CAPA keeps.
        let is_invalid = !already_stalled && dry_run.find_diagnostic(Reason::InvalidSpec).is_some();
        if !is_invalid && pool.meta.is_claimed() {
            changes.extend(
                diff.policies.iter().cloned().chain(find_size_control_change(pool, dry_run)).map(PlannedChange::policy),
            );
        }

        let replacement = find_replacement(dry_run);
        let (action, node_count) = if already_stalled {
            let is_updated = is_edited(pool, dry_run, &diff) || changes.iter().any(|change| change.is_policy);
            (if is_updated { Action::Update } else { Action::None }, None)
        } else if !stall_causes.is_empty() {
            (Action::Rejected, None)
        } else if is_creation {
            (Action::Create, dry_run.report.new_nodegroup.as_ref().map(|request| request.settings.sizes.desired))
        } else if let Some(replacement) = &replacement {
            (Action::Replace, replacement.drained_node_count)
        } else if changes.iter().any(|change| change.replaces_nodes) {
            (Action::Replace, count_replaced_nodes(dry_run).or(pool.status.replicas))
        } else if !changes.is_empty() {
            (Action::Update, None)
        } else {
            (Action::None, None)
        };
        Self {
            node_count: node_count.unwrap_or_default(),
            partial: is_incomplete(dry_run) || has_operation_with_unknown_target(dry_run) || has_rollback(dry_run),
            already_stalled,
            changes,
            replacement,
            diagnostics: dry_run.report.diagnostics.iter().cloned().chain(list_disruption_warnings(dry_run)).collect(),
            ..Self::new(&pool.key, action)
        }
    }

    /// Whether a reviewer can skip the pool.
    pub fn is_unchanged(&self) -> bool {
        self.action == Action::None && !self.partial && !self.already_stalled
    }

    pub fn reject(&mut self, diagnostic: Diagnostic) {
        self.action = Action::Rejected;
        self.node_count = 0;
        self.changes.clear();
        self.diagnostics.push(diagnostic);
    }
}

fn list_creation_changes(pool: &Pool, dry_run: &DryRun) -> Vec<PlannedChange> {
    let list_spec_values = || SpecDiff::new(None, pool).settings.into_iter().map(|(change, _)| change).collect();
    let values = list_initial_values(dry_run).unwrap_or_else(list_spec_values);
    values.into_iter().chain(dry_run.report.in_place_changes.iter().cloned()).map(PlannedChange::in_place).collect()
}

fn list_update_changes(pool: &Pool, dry_run: &DryRun, diff: &SpecDiff) -> Vec<PlannedChange> {
    let report = &dry_run.report;
    let mut rollout_changes = report.rollout_changes.clone();
    let mut in_place_changes: Vec<_> = find_adoption(pool, dry_run).into_iter().collect();
    in_place_changes.extend(report.in_place_changes.iter().cloned());
    // The spec's own changes stand in for the comparisons with AWS that a wait has prevented.
    if is_incomplete(dry_run) && pool.binding().is_some() {
        let deferred_upgrade = find_deferred_upgrade(dry_run);
        let has_compared_config = dry_run.nodegroup().is_some_and(|nodegroup| nodegroup.state.is_in_service());
        let has_compared_nodes = !rollout_changes.is_empty();
        for (change, impact) in &diff.settings {
            let is_reported = match SpecField::find(&change.field) {
                _ if *impact == Impact::InPlace => has_compared_config,
                Some(SpecField::Version) => has_compared_nodes || deferred_upgrade.is_some(),
                _ => has_compared_nodes || report.template_data.is_some(),
            };
            match impact {
                _ if is_reported => {}
                Impact::InPlace => in_place_changes.push(change.clone()),
                _ => rollout_changes.push(change.clone()),
            }
        }
        if !has_compared_nodes {
            rollout_changes.extend(deferred_upgrade);
        }
    }
    let rollout_changes = rollout_changes.into_iter().map(PlannedChange::rollout);
    rollout_changes.chain(in_place_changes.into_iter().map(PlannedChange::in_place)).collect()
}

/// An annotation of the MachinePool gives control of the size to an autoscaler, so the pool's spec does not show it.
fn find_size_control_change(pool: &Pool, dry_run: &DryRun) -> Option<FieldChange> {
    if pool.spec.is_standalone() {
        return None;
    }
    let planned = match dry_run.desired.as_ref()?.size.desired {
        DesiredSize::Fixed(_) => SizeControl::MachinePool,
        DesiredSize::Autoscaled { .. } => SizeControl::Autoscaler,
    };
    FieldChange::between("sizeControl", pool.status.size_control?, planned)
}

/// A replacement that is already in progress is not a change, like a rollout in progress. It has no rollout changes.
fn find_replacement(dry_run: &DryRun) -> Option<PlannedReplacement> {
    let status = dry_run.report.replacement.as_ref()?;
    let (blue, green) = (status.from.clone(), status.to.clone()?);
    let (from, to, drained_node_count) = if dry_run.starts_rollback {
        (green, blue, status.new_nodes)
    } else if dry_run.report.rollout_changes.is_empty() {
        return None;
    } else {
        (blue, green, status.old_nodes)
    };
    let peak_node_count = status.old_nodes.zip(status.new_nodes).map(|(old, new)| old.saturating_add(new));
    Some(PlannedReplacement { from, to, drained_node_count, peak_node_count, is_rollback: dry_run.starts_rollback })
}

/// The planner compares the spec with the old node group only after a rollback has ended.
fn has_rollback(dry_run: &DryRun) -> bool {
    let status = dry_run.report.replacement.as_ref();
    dry_run.starts_rollback || status.is_some_and(|status| status.phase == ReplacementPhase::RollingBack)
}

fn list_stall_causes(dry_run: &DryRun) -> Vec<&Diagnostic> {
    let report = &dry_run.report;
    // `CreateFailed` is still reported while the failed node group is being recreated.
    let is_resolved = |diagnostic: &Diagnostic| diagnostic.reason == Reason::CreateFailed && report.creates_nodegroup;
    let stalls = report.diagnostics.iter().filter(|diagnostic| diagnostic.severity() == Severity::Stalled);
    stalls.filter(|diagnostic| !is_resolved(diagnostic)).collect()
}

fn is_incomplete(dry_run: &DryRun) -> bool {
    INCOMPLETE_PLAN_REASONS.into_iter().any(|reason| dry_run.find_diagnostic(reason).is_some())
}

/// The target of an EKS operation in progress is known only if it is a rollout that ekspool started.
fn has_operation_with_unknown_target(dry_run: &DryRun) -> bool {
    let is_in_transition = dry_run.nodegroup().is_some_and(|nodegroup| nodegroup.state.is_in_transition());
    is_in_transition && dry_run.report.running_rollout().is_none()
}

fn creates_nodegroup(pool: &Pool, dry_run: &DryRun) -> bool {
    match dry_run.report.nodegroup {
        ObservedNodegroup::Absent => true,
        ObservedNodegroup::Unknown => !pool.status.ready && is_incomplete(dry_run),
        ObservedNodegroup::Present(_) => dry_run.report.creates_nodegroup,
    }
}

/// Reported even without `spec.adopt`, because a new pool with its former owner's name adopts a retained node group.
fn find_adoption(pool: &Pool, dry_run: &DryRun) -> Option<FieldChange> {
    let nodegroup = dry_run.nodegroup()?;
    pool.binding().is_none().then(|| FieldChange::new(ADOPTION_FIELD, (), &nodegroup.name))
}

/// Scaling is applied before a rollout starts, so the rollout replaces the new number of nodes.
fn count_replaced_nodes(dry_run: &DryRun) -> Option<i32> {
    let report = &dry_run.report;
    let size_change = dry_run.find_in_place_change(FieldChange::DESIRED_SIZE);
    let new_size = size_change.and_then(|change| change.to.as_i64()?.try_into().ok());
    let size_before_surge = report.running_rollout().and_then(|rollout| rollout.nodes);
    let current_size = dry_run.nodegroup().map(|nodegroup| nodegroup.settings.sizes.desired);
    new_size.or(size_before_surge).or(current_size)
}

/// One commit often upgrades both the control plane and the pool. The pool's rollout waits, but still happens.
fn find_deferred_upgrade(dry_run: &DryRun) -> Option<FieldChange> {
    dry_run.find_diagnostic(Reason::WaitingForControlPlane)?;
    let (running, desired) = (dry_run.nodegroup()?.version, dry_run.desired.as_ref()?.kubernetes);
    (desired > running).then(|| FieldChange::new("version", running, desired))
}

pub fn diff_user_data(dry_run: &DryRun) -> Option<String> {
    let decode_user_data = |template: &LaunchTemplateData| {
        template.user_data.as_ref().map(|data| data.to_printable_text()).unwrap_or_default()
    };
    let desired = decode_user_data(dry_run.report.template_data.as_deref()?);
    let running = dry_run.running_template.as_ref().map(decode_user_data).unwrap_or_default();
    if running == desired {
        return None;
    }
    Some(TextDiff::from_lines(&running, &desired).unified_diff().header("running", "new").to_string())
}
