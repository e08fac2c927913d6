//! The operator's guarantees, as checks of the mutations that AWS accepted and of the pool's status.

use crate::{
    aws::{AwsState, Creator, MutationRecord},
    expected::{Aspect, ByoVersion, ExpectedPool},
    simulation::{NODEGROUP_NAME, PoolId, Simulation},
};
use ekspool::{
    api::{diagnostic::Severity, names, status::ConditionType},
    model::{
        Tags,
        mutation::{AwsMutation, TagTarget},
        nodegroup::{Nodegroup, NodegroupState},
    },
};

/// The key of a tag that another tool applies.
pub const EXTERNAL_TAG: &str = "another-tool";
/// For each change, one rollout may succeed after at most two have failed.
const ROLLOUTS_PER_CHANGE: u32 = 3;

/// The disruptive actions that the user has requested.
#[derive(Default)]
pub struct Permissions {
    remaining_rollouts: u32,
    pub may_delete: bool,
    /// `ekspool retry` was run for a node group in `DELETE_FAILED`.
    pub may_retry_deletion: bool,
    pub may_take_over: bool,
}

impl Permissions {
    pub fn allow_rollout(&mut self) {
        self.remaining_rollouts = ROLLOUTS_PER_CHANGE;
    }
}

/// `management_cluster` is the UID of the caller's management cluster.
pub fn check_mutation(
    record: &MutationRecord,
    management_cluster: &str,
    expected: &ExpectedPool,
    permissions: &mut Permissions,
) {
    let MutationRecord { mutation, state_before, rollout_result } = record;
    if let Some((creator, tags)) = find_target(mutation, state_before) {
        assert_eq!(creator, Creator::Operator, "an external resource was modified by {mutation:?}");
        let is_foreign = tags.get(names::MANAGEMENT_CLUSTER_TAG).is_some_and(|owner| owner != management_cluster);
        let is_takeover = permissions.may_take_over && matches!(mutation, AwsMutation::Tag(..));
        assert!(!is_foreign || is_takeover, "another management cluster's resource was modified by {mutation:?}");
    }
    check_resource_is_unused(record);
    match mutation {
        AwsMutation::Untag(_, keys) => {
            assert!(!keys.iter().any(|key| key == EXTERNAL_TAG), "an external tag was removed by {mutation:?}");
        }
        AwsMutation::DeleteTemplate(_) | AwsMutation::DeleteRole(_) => {
            assert!(permissions.may_delete, "the user did not request {mutation:?}");
        }
        AwsMutation::DetachPolicy { role, policy } => {
            let is_requested = policy.ends_with("InstanceCore") && !expected.has_additional_policy;
            let mut users = state_before.list_role_users(role);
            assert!(is_requested || permissions.may_delete, "the user did not request {mutation:?}");
            assert!(
                users.all(|user| is_requested && user.name == NODEGROUP_NAME),
                "a role in use lost policy {policy}"
            );
        }
        AwsMutation::DeleteNodegroup(id) => {
            let state = state_before.find_nodegroup(&id.name).map(|nodegroup| &nodegroup.state);
            let is_allowed = match state {
                Some(NodegroupState::DeleteFailed) => permissions.may_retry_deletion,
                state => !state.is_some_and(NodegroupState::is_in_service),
            };
            assert!(
                is_allowed || permissions.may_delete,
                "a node group in state {state:?} was deleted without a request"
            );
        }
        AwsMutation::UpdateNodegroupVersion(id, _) => {
            assert!(permissions.remaining_rollouts > 0 && !expected.hold, "the user did not request {mutation:?}");
            permissions.remaining_rollouts -= 1;
            if let Some(after) = rollout_result {
                permissions.remaining_rollouts = 0;
                check_rollout(state_before, &state_before.nodegroups[&id.name].description, after, expected);
            }
        }
        _ => {}
    }
}

/// No template, template version or role is deleted while a node group uses it.
pub fn check_resource_is_unused(record: &MutationRecord) {
    let MutationRecord { mutation, state_before, .. } = record;
    let mut running_versions = state_before.list_nodegroups().filter_map(|nodegroup| nodegroup.template.as_ref());
    let is_used = match mutation {
        AwsMutation::DeleteTemplateVersions(template, deleted) => {
            running_versions.any(|running| running.id == template.id() && deleted.contains(&running.version))
        }
        AwsMutation::DeleteTemplate(template) => running_versions.any(|running| running.id == template.id()),
        AwsMutation::DeleteRole(role) => state_before.list_role_users(role).next().is_some(),
        _ => false,
    };
    assert!(!is_used, "a resource in use was deleted by {mutation:?}");
}

/// The creator and the tags of the existing resource that `mutation` modifies.
fn find_target<'a>(mutation: &AwsMutation, state: &'a AwsState) -> Option<(Creator, &'a Tags)> {
    let find_nodegroup =
        |name: &str| state.nodegroups.get(name).map(|stored| (stored.creator, &stored.description.tags));
    let find_template = |id: &str| state.templates.get(id).map(|stored| (stored.creator, &stored.description.tags));
    let find_role = |name: &str| state.roles.get(name).map(|stored| (stored.creator, &stored.description.tags));
    match mutation {
        AwsMutation::UpdateNodegroupVersion(id, _)
        | AwsMutation::UpdateNodegroupConfig(id, _)
        | AwsMutation::DeleteNodegroup(id) => find_nodegroup(&id.name),
        AwsMutation::CreateTemplateVersion(template, _)
        | AwsMutation::DeleteTemplateVersions(template, _)
        | AwsMutation::DeleteTemplate(template) => find_template(template.id()),
        AwsMutation::AttachPolicy { role, .. }
        | AwsMutation::DetachPolicy { role, .. }
        | AwsMutation::DeleteRole(role) => find_role(role),
        AwsMutation::Tag(target, _) | AwsMutation::Untag(target, _) => match target {
            TagTarget::Nodegroup { id, .. } => find_nodegroup(&id.name),
            TagTarget::Template(id) => find_template(id),
            TagTarget::Role(name) => find_role(name),
            TagTarget::AutoScalingGroup(name) => find_nodegroup(
                &state.list_nodegroups().find(|nodegroup| nodegroup.auto_scaling_groups.contains(name))?.name,
            ),
        },
        _ => None,
    }
}

fn check_rollout(state: &AwsState, before: &Nodegroup, after: &Nodegroup, expected: &ExpectedPool) {
    let has_same_template = if expected.has_managed_template() {
        let find_volumes = |nodegroup| state.find_running_data(nodegroup).map(|data| &data.volumes);
        find_volumes(before) == find_volumes(after)
    } else {
        before.template == after.template
    };
    let has_same_image = before.release == after.release;
    assert!(!has_same_image || !has_same_template, "the rollout changes neither the AMI nor the template");
    let may_change_image = expected.nodes.follows_amis
        || expected.find_node_version(before) != expected.find_node_version(after)
        || after.release == expected.pinned_release();
    assert!(has_same_image || may_change_image, "the rollout changes the AMI to {:?} without a request", after.release);
}

/// Call after a completed reconcile. `is_restored` means that the spec may be older than the node group.
pub fn check_status(simulation: &Simulation, id: &PoolId, expected: &ExpectedPool, is_restored: bool) {
    let pool = simulation.get_pool(id);
    if pool.meta.is_deleting() {
        return;
    }
    assert_eq!(pool.status.observed_generation, Some(pool.meta.generation));
    if !simulation.is_up_to_date(id) {
        return;
    }
    assert!(pool.status.ready && pool.status.find_true_condition(ConditionType::Stalled).is_none());
    let (aws, cluster) = (&simulation.aws, &simulation.clusters[id.cluster_index]);
    let mut mismatches = expected.find_mismatches(&aws.state, aws.catalog, &cluster.uid);
    if is_restored {
        // Nodes are never downgraded, and every other difference must be reported.
        let is_reported = pool.status.find_true_condition(ConditionType::Unapplied).is_some();
        mismatches.retain(|aspect| match aspect {
            Aspect::Version => false,
            Aspect::Template | Aspect::Image => !is_reported,
            _ => true,
        });
    }
    if aws.has_stale_reads() {
        // A stale read excuses only a mismatch that it hides. For these aspects a reconcile combines stale and current
        // state: it trusts its own mutations, and reads a user-provided template without a lag.
        let is_combined = |aspect: &Aspect| match aspect {
            Aspect::Tags | Aspect::RolePolicies | Aspect::ManagementClusterTags => true,
            Aspect::Template => expected.nodes.byo_version == ByoVersion::Latest,
            _ => false,
        };
        let visible_mismatches = expected.find_mismatches(aws.visible_state(), aws.catalog, &cluster.uid);
        mismatches.retain(|aspect| visible_mismatches.contains(aspect) && !is_combined(aspect));
    }
    assert!(mismatches.is_empty(), "the pool is UpToDate, but AWS differs from the spec in {mismatches:?}");
}

/// Call for a pool that is up to date while AWS is idle.
pub fn check_steady_state(simulation: &Simulation, id: &PoolId, expected: &ExpectedPool) {
    let (pool, stored) = (simulation.get_pool(id), &simulation.aws.state.nodegroups[NODEGROUP_NAME]);
    assert_eq!(pool.spec.provider_id_list, stored.list_provider_ids());
    assert_eq!(pool.meta.annotation(names::TAKE_OVER_FROM), None, "a takeover must act only once");
    if expected.has_machine_pool {
        let machine_pool = simulation.clusters[id.cluster_index].find_json(&id.machine_pool_key()).unwrap();
        assert_eq!(machine_pool["spec"]["replicas"], stored.description.settings.sizes.desired);
        assert_eq!(pool.spec.role_name.as_deref(), Some(stored.description.role_name()));
    }
}

/// How many more rollouts `ekspool plan` predicts, unless a stale read or a failure can make it wrong.
pub fn predict_rollout_count(simulation: &mut Simulation, id: &PoolId) -> Option<usize> {
    if simulation.aws.has_stale_reads() || !simulation.aws.will_succeed() {
        return None;
    }
    let report = simulation.plan_dry_run(id)?;
    let is_complete = report.present_nodegroup()?.state == NodegroupState::Active || report.running_rollout().is_some();
    (is_complete && !report.has_severity(Severity::Stalled)).then_some(usize::from(!report.rollout_changes.is_empty()))
}

/// Call once a deleted pool is gone. A template or role that another node group uses remains, and may stay for good, so
/// it is appended to `kept_resources`.
pub fn check_no_leaks(state: &AwsState, kept_resources: &mut Vec<String>) {
    for (name, stored) in &state.nodegroups {
        assert_eq!(stored.creator, Creator::External, "node group {name} was not deleted with its pool");
        kept_resources.push(stored.description.role_name().to_owned());
        kept_resources.extend(stored.description.template.as_ref().map(|running| running.id.clone()));
    }
    kept_resources.retain(|name| state.templates.contains_key(name) || state.roles.contains_key(name));
    let templates = state.templates.iter().map(|(id, template)| (id, template.creator));
    let roles = state.roles.iter().map(|(name, role)| (name, role.creator));
    for (name, creator) in templates.chain(roles) {
        assert!(creator == Creator::External || kept_resources.contains(name), "{name} was not deleted with its pool");
    }
}
