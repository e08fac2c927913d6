//! Predicts from the object alone whether an edit replaces nodes. Admission does not call AWS.

use crate::{
    api::{
        binding::{BoundTemplate, LaunchTemplateField, TemplateDefaults},
        diagnostic::{Diagnostic, Reason},
        launch_template::LaunchTemplateSpec,
        names,
        object::Pool,
        pool::{AmiType, AmiUpdates, KubernetesUpdates, PoolSpec},
        replacement::ReplacementPolicy,
        status::{ConditionType, NodegroupStatus, PoolStatus},
        version::KubernetesVersion,
    },
    model::mutation::FieldChange,
    plan::{can_force_unblock, launch_template::compute_spec_inputs},
    util::{
        json::{self, get_non_empty},
        text::{format_count, join_items},
    },
    validation::{
        impact::{Impact, SpecField},
        update,
    },
};
use serde_json::{Value, json};
use strum::VariantArray;

/// Describes each change from `old` to `new` that replaces the nodes of a running node group.
pub fn find_rollout_causes(old: &Pool, new: &PoolSpec) -> Vec<String> {
    let (old_values, new_values) = (get_rollout_values(&old.spec), get_rollout_values(new));
    let mut causes = if old_values == new_values { Vec::new() } else { describe_edits(old, new) };
    causes.extend(describe_followed_ami(old, new));
    causes.extend(describe_followed_cluster_version(old, new));
    let has_same_target = json::to_canonical_json(&old_values) == json::to_canonical_json(&new_values);
    if causes.is_empty() && has_same_target {
        return find_unblocked_changes(old, new).unwrap_or_default();
    }
    causes
}

/// The values of the fields whose impact is `Rollout`, by path.
fn get_rollout_values(spec: &PoolSpec) -> Value {
    let spec = json!(spec);
    let fields = SpecField::VARIANTS.iter().filter(|field| field.impact() == Impact::Rollout);
    fields.map(|field| (field.path(), json::get_path(&spec, field.relative_path()).clone())).collect()
}

/// The newer AMI that status lists as available, if the edit makes the pool follow it.
fn describe_followed_ami(old: &Pool, new: &PoolSpec) -> Option<String> {
    let follows_ami = |spec: &PoolSpec| {
        let pinned_id = spec.aws_launch_template.as_ref().and_then(|template| template.ami_id());
        let is_pinned = get_non_empty(&spec.ami_version).or(pinned_id).is_some();
        !is_pinned && spec.rollout.as_ref().and_then(|rollout| rollout.ami_updates) == Some(AmiUpdates::Automatic)
    };
    if !old.status.ready || follows_ami(&old.spec) || !follows_ami(new) {
        return None;
    }
    let available = old.status.available.as_ref()?.ami.as_ref()?;
    let running = NodeVersions::new(&old.status, old.status.nodegroup.as_ref()?);
    Some(format!("spec.rollout.amiUpdates is Automatic ({})", FieldChange::new("AMI", running.ami_release, available)))
}

/// The object does not contain the cluster's version, so the cause is conditional.
fn describe_followed_cluster_version(old: &Pool, new: &PoolSpec) -> Option<String> {
    let follows_cluster = |spec: &PoolSpec| {
        spec.rollout.as_ref().and_then(|rollout| rollout.kubernetes_updates) == Some(KubernetesUpdates::Automatic)
    };
    if !old.status.ready || follows_cluster(&old.spec) || !follows_cluster(new) {
        return None;
    }
    let running = NodeVersions::new(&old.status, old.status.nodegroup.as_ref()?).kubernetes.as_ref()?;
    Some(format!("spec.rollout.kubernetesUpdates, if the EKS cluster's version is higher than {running}"))
}

/// The changes of the pending rollout, if the edit removes the hold or changes the window that delays it, or forces it
/// after an eviction failure.
fn find_unblocked_changes(old: &Pool, new: &PoolSpec) -> Option<Vec<String>> {
    let pending = old.status.pending.as_ref()?;
    let [before, after] = [&old.spec, new].map(|spec| spec.rollout.clone().unwrap_or_default());
    let is_unblocked = match pending.reason.parse().ok()? {
        Reason::Held => after.hold != Some(true),
        Reason::OutsideWindow => after.window != before.window,
        Reason::UpdateFailed | Reason::RetryBackoff => {
            after.force == Some(true) && old.status.update.as_deref().is_some_and(can_force_unblock)
        }
        _ => false,
    };
    is_unblocked.then(|| pending.changes.clone())
}

/// What the nodes run, or will run when the rollout in progress ends.
struct NodeVersions<'a> {
    kubernetes: &'a Option<String>,
    ami_release: Option<&'a str>,
    template: Option<i64>,
    has_custom_ami: bool,
}

impl<'a> NodeVersions<'a> {
    fn new(status: &'a PoolStatus, nodegroup: &'a NodegroupStatus) -> Self {
        let rollout = status.running_rollout();
        let (kubernetes, ami_release) = match rollout {
            Some(rollout) if rollout.kubernetes_version.is_some() => {
                (&rollout.kubernetes_version, &rollout.release_version)
            }
            _ => (&nodegroup.version, &nodegroup.release_version),
        };
        Self {
            kubernetes,
            ami_release: get_non_empty(ami_release),
            template: rollout.and_then(|rollout| rollout.template_version).or(status.template_version()),
            has_custom_ami: nodegroup.ami_type == Some(AmiType::Custom.to_string()),
        }
    }
}

fn describe_edits(old: &Pool, new: &PoolSpec) -> Vec<String> {
    let (Some(nodegroup), true) = (&old.status.nodegroup, old.status.ready) else { return Vec::new() };
    let running = NodeVersions::new(&old.status, nodegroup);
    let mut causes = Vec::from_iter(describe_kubernetes_upgrade(&old.spec, new, &running));
    if let Some(release) = get_non_empty(&new.ami_version)
        && new.ami_version != old.spec.ami_version
        && running.ami_release != Some(release)
    {
        causes.push(FieldChange::new(SpecField::AmiVersion.path(), running.ami_release, release).to_string());
    }
    if let (Some(before), Some(after)) = (&old.spec.aws_launch_template, &new.aws_launch_template) {
        causes.extend(match new.byo_template_id() {
            Some(_) => describe_byo_template_edits(before, after, &running),
            None => describe_managed_template_edits(old, new, (before, after), &running),
        });
    }
    causes
}

fn describe_kubernetes_upgrade(old: &PoolSpec, new: &PoolSpec, running: &NodeVersions) -> Option<String> {
    let parse = |text: &Option<String>| get_non_empty(text)?.parse::<KubernetesVersion>().ok();
    let (previous, requested) = (parse(&old.version), parse(&new.version));
    // With a custom AMI, the version only selects the result of an image lookup.
    let current =
        if running.has_custom_ami { previous.or(parse(running.kubernetes)) } else { parse(running.kubernetes) };
    let template = new.aws_launch_template.as_ref();
    let has_lookup = template.is_some_and(|template| template.specifies_image() && template.ami_id().is_none());
    let is_upgrade = requested > current && requested != previous && (!running.has_custom_ami || has_lookup);
    is_upgrade.then(|| FieldChange::new(SpecField::Version.path(), current, requested).to_string())
}

fn describe_byo_template_edits(
    before: &LaunchTemplateSpec,
    after: &LaunchTemplateSpec,
    running: &NodeVersions,
) -> Vec<String> {
    let mut causes = Vec::new();
    if let Some(version) = after.version_number
        && before.version_number != Some(version)
        && running.template != Some(version)
    {
        let field = SpecField::AwsLaunchTemplateVersionNumber.path();
        causes.push(FieldChange::new(field, running.template, version).to_string());
    }
    if let Some(alias) = after.follow
        && before.follow != Some(alias)
    {
        let field = SpecField::AwsLaunchTemplateFollow;
        causes.push(format!("{field}, if the {alias:?} version is not the running one"));
    }
    causes
}

fn describe_managed_template_edits(
    old: &Pool,
    new: &PoolSpec,
    (before, after): (&LaunchTemplateSpec, &LaunchTemplateSpec),
    running: &NodeVersions,
) -> Vec<String> {
    let defaults = match old.binding().map(|binding| &binding.template) {
        Some(BoundTemplate::Managed { defaults, .. }) => *defaults,
        _ => TemplateDefaults::Inherited,
    };
    let is_idle = old.status.running_rollout().is_none();
    let pins_running_image = is_idle && after.ami_id().is_some() && after.ami_id() == running.ami_release;
    // The object does not contain the running template version's data, so a revert looks like any other edit.
    let may_be_revert = is_idle && old.status.find_true_condition(ConditionType::UpToDate).is_none();
    let caveat = if may_be_revert { ", unless this reverts to what the nodes run" } else { "" };
    let old_inputs = compute_spec_inputs(before, old.spec.effective_capacity_type(), defaults);
    compute_spec_inputs(after, new.effective_capacity_type(), defaults)
        .into_iter()
        .filter(|(field, input)| old_inputs.get(field) != Some(input))
        .filter(|(field, _)| !(*field == LaunchTemplateField::Ami && pins_running_image))
        .map(|(field, _)| format!("{} ({field}){caveat}", SpecField::AwsLaunchTemplate))
        .collect()
}

/// The warning that `kubectl apply` prints, or `None` if `causes` is empty.
pub fn format_rollout_warning(causes: &[String], spec: &PoolSpec, status: &PoolStatus) -> Option<Diagnostic> {
    if causes.is_empty() {
        return None;
    }
    let nodes = format_count(compute_node_count(spec, status), "node");
    let message = format!("this change replaces {nodes}{}: {}", describe_timing(spec), causes.join("; "));
    Some(Reason::ReplacesNodes.with_message(message))
}

/// The warning for an edit that replaces the node group, or `None` if it does not.
pub fn format_replacement_warning(old: &Pool, new: &Pool, rollout_causes: &[String]) -> Option<Diagnostic> {
    let fields = update::find_replacement_causes(old, new);
    let policy = new.spec.rollout.as_ref().and_then(|rollout| rollout.replacement_policy);
    let restart = new.meta.annotation(names::RESTART);
    let is_restart = old.status.ready && restart.is_some() && restart != old.meta.annotation(names::RESTART);
    let replaces_for_rollout = policy == Some(ReplacementPolicy::Always) || old.status.replacement.is_some();
    if fields.is_empty() && !is_restart && (rollout_causes.is_empty() || !replaces_for_rollout) {
        return None;
    }
    let causes = fields.iter().map(ToString::to_string).chain(rollout_causes.iter().cloned());
    let causes = join_items(causes.chain(is_restart.then(|| names::RESTART.to_owned())), "; ");
    let message = match &old.status.replacement {
        Some(_) => format!("this change alters or reverts the replacement that is pending or in progress: {causes}"),
        None => {
            let old_count = old.status.replicas.unwrap_or_default();
            let peak_count = old_count.saturating_add(compute_node_count(&new.spec, &old.status));
            format!(
                "this change replaces {} with a new node group{}, with {} at the peak: {causes}",
                format_count(old_count, "node"),
                describe_timing(&new.spec),
                format_count(peak_count, "node")
            )
        }
    };
    Some(Reason::ReplacesNodes.with_message(message))
}

fn describe_timing(spec: &PoolSpec) -> &'static str {
    match spec.rollout.as_ref().map(|rollout| (rollout.hold, &rollout.window)) {
        Some((Some(true), _)) => " once rollout.hold is removed",
        Some((_, Some(_))) => " in the next rollout.window",
        _ => "",
    }
}

/// Scaling is applied before a rollout, so `desiredSize` from the same edit is the node count.
fn compute_node_count(spec: &PoolSpec, status: &PoolStatus) -> i32 {
    let current_count = status.running_rollout().and_then(|rollout| rollout.nodes).or(status.replicas);
    spec.scaling.and_then(|scaling| scaling.desired_size).or(current_count).unwrap_or_default()
}
