//! Creating a node group, and recreating one whose creation failed.

use super::{config, network};
use crate::{
    api::{
        binding::CreationRequest,
        diagnostic::Reason,
        pool::{AmiType, AmiUpdates},
        status::LastInService,
        version::KubernetesVersion,
    },
    model::{
        desired::DesiredNodegroup,
        mutation::{AwsMutation, CreateNodegroupRequest, FieldChange},
        nodegroup::{ImmutableConfig, Nodegroup, NodegroupState, ScalingConfig},
        observed::{PlanResult, ignore_blocked},
    },
    plan::{
        binding_change::BindingChange,
        deletion, iam_role,
        input::{PlanInput, add_duration},
        launch_template::{
            image,
            preflight::{list_creation_warnings, run_preflight},
            selection::{self, SelectedTemplate},
            versions::ensure_template_version,
            windows,
        },
        mutation::PlannedMutation,
        report::ReportChange,
        sequence::versions::limit_first_release,
        sub_plan::SubPlan,
        tags,
    },
    util::{json, text::join_items},
    validation::warm_pool::check_ami_support,
};

/// A request that has passed every check, before its role and its managed launch template exist.
pub struct ValidatedCreation<'a> {
    pub request: CreateNodegroupRequest,
    pub template: Option<SelectedTemplate<'a>>,
}

impl ValidatedCreation<'_> {
    /// Changes when another attempt could end differently. `spec_digest` is one of the digests of `DesiredNodegroup`.
    fn compute_digest(&self, input: &PlanInput, spec_digest: &str) -> String {
        let template_target = self.template.as_ref().map(|template| template.to_target().encode());
        json::compute_digest(&(spec_digest, &input.pool.retry, template_target))
    }
}

pub fn plan_creation(input: &PlanInput, desired: &DesiredNodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        let creation = validate_creation(plan, input, desired)?;
        plan.change_report(ReportChange::CreatesNodegroup(Some(Box::new(creation.request.clone()))));
        create_nodegroup(plan, input, desired, creation)
    })
}

pub fn create_nodegroup(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    creation: ValidatedCreation,
) -> PlanResult {
    // The object that creates a node group is its original, whatever binding it arrived with.
    if input.binding.replacement.is_none() {
        plan.change_binding(BindingChange::Uid(input.pool.uid.clone()));
    }
    plan.change_binding(BindingChange::ManagementCluster(input.pool.management_cluster.clone()));
    let role_arn = iam_role::plan_role_for_creation(plan, input, desired)?;
    // Also before a role is created, so that a deletion waits until IAM returns that role.
    record_creation_request(plan, input, creation.compute_digest(input, &desired.digest));
    let Some(role_arn) = role_arn else { return Ok(()) };
    let ValidatedCreation { mut request, template } = creation;
    request.shape.role_arn = role_arn;
    if let Some(template) = template {
        let Some(version) = ensure_template_version(plan, input, desired, &template, None)? else { return Ok(()) };
        request.template = Some(version);
    }
    request.tags = tags::merge_user_tags(plan, desired, tags::build_ownership_tags(input));
    // The ARN of an earlier node group prevents EKS from replaying that one's creation.
    let earlier_arn = input.status.nodegroup.as_ref().map(|earlier| &earlier.arn);
    let token = match &input.binding.replacement {
        // A replacement that follows a rollback has the same request and the same earlier node group.
        Some(replacement) => input.compute_client_token(&(&request, replacement.started_at)),
        None => input.compute_client_token(&(&request, earlier_arn)),
    };
    request.tags = tags::add_management_cluster_tag(input, request.tags);
    let id = input.nodegroup_id();
    let changes = vec![FieldChange::new("nodegroup", (), &id.name)];
    let mutation = AwsMutation::CreateNodegroup(id, Box::new(request));
    plan.add_mutation(input, PlannedMutation { token, ..PlannedMutation::new(mutation, changes) })
}

/// Repeats the creation's warnings about what can keep nodes from becoming Ready, until the node group is in service.
pub fn plan_creation_warnings(input: &PlanInput, desired: &DesiredNodegroup, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        if !matches!(nodegroup.state, NodegroupState::Creating | NodegroupState::CreateFailed) {
            return Ok(());
        }
        // A failed creation is validated again, which reports the same warnings.
        if nodegroup.state == NodegroupState::Creating {
            plan.diagnostics
                .extend(ignore_blocked(list_creation_warnings(input, desired, nodegroup))?.unwrap_or_default());
        }
        let subnet_warnings = network::check_subnets(input, desired, &nodegroup.immutable_config.subnets);
        plan.diagnostics.extend(ignore_blocked(subnet_warnings)?.unwrap_or_default());
        iam_role::report_missing_ipv6_policy(plan, input, desired, nodegroup.role_name())
    })
}

/// The time is renewed while the request is repeated, since a deletion waits from then for the node group to appear.
fn record_creation_request(plan: &mut SubPlan, input: &PlanInput, digest: String) {
    let is_recent = input.binding.requested.as_ref().is_some_and(|request| {
        request.digest == digest && input.now < add_duration(request.at, input.policy.consistency_window / 2)
    });
    if !is_recent {
        plan.change_binding(BindingChange::CreationRequest(Some(CreationRequest { digest, at: input.now })));
    }
}

/// CR-8: `CREATE_FAILED` is final. Such a node group was never active, so one that this pool created is deleted and
/// created again when the spec changes or on `ekspool retry`.
pub fn plan_failed_creation(input: &PlanInput, desired: &DesiredNodegroup, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        let report_failure = |advice: &str| {
            let issues = join_items(&nodegroup.issues, "; ");
            Reason::CreateFailed
                .with_message(format!("EKS could not create node group {}: {issues}; {advice}", nodegroup.name))
        };
        let Some(failed) = &input.binding.requested else {
            return Err(report_failure("this pool did not create it, so delete it in EKS to have it recreated").into());
        };
        plan.add_diagnostic(report_failure("correct the spec, or fix the cause and run `ekspool retry`"));
        let creation = validate_creation(plan, input, desired)?;
        let matches_failed = |spec_digest: &str| creation.compute_digest(input, spec_digest) == failed.digest;
        // The controller writes the role's name into the spec, which is not a correction.
        let is_same_role = desired.role.name.as_deref() == Some(nodegroup.role_name());
        if matches_failed(&desired.digest) || (is_same_role && matches_failed(&desired.digest_without_role_name)) {
            return Ok(());
        }
        plan.change_report(ReportChange::CreatesNodegroup(None));
        deletion::delete_nodegroup(plan, input, nodegroup)
    })
}

pub fn validate_creation<'a>(
    plan: &mut SubPlan,
    input: &PlanInput<'a>,
    desired: &DesiredNodegroup,
) -> PlanResult<ValidatedCreation<'a>> {
    if let Some(control_plane) = desired.control_plane.as_ref().filter(|control_plane| !control_plane.ready) {
        let message = format!("AWSManagedControlPlane {} is not ready", control_plane.name);
        return Err(Reason::WaitingForControlPlane.with_message(message).into());
    }
    // CR-3: a new node group starts at its cluster's version.
    let kubernetes = input.require_cluster_version(desired.kubernetes)?;
    let predecessor = input.status.find_last_in_service();
    let last_scaling = predecessor.as_ref().map(ScalingConfig::from);
    let scaling = config::compute_scaling(desired.size, last_scaling)?;
    let template = selection::select_template(plan, input, desired, None)?;
    let data = template.as_ref().map(|template| template.data.as_ref());
    let ami_type = image::choose_ami_type(input, desired, data.and_then(|data| data.instance_type.as_deref()))?;
    let has_custom_ami = data.is_some_and(|data| data.image_id.is_some());
    let ami_type = (!has_custom_ami).then_some(ami_type);
    plan.require_no_errors(run_preflight(input, desired, template.as_ref(), ami_type, None, Some(kubernetes))?)?;
    let mut request = CreateNodegroupRequest {
        template: None,
        ami_type,
        version: ami_type.and(Some(kubernetes)),
        release: ami_type.and_then(|ami_type| choose_release(input, desired, predecessor, ami_type, kubernetes)),
        shape: ImmutableConfig {
            subnets: network::choose_subnets(plan, input, desired, data)?,
            role_arn: String::new(),
            instance_types: desired.instance_types.clone(),
            capacity_type: desired.capacity_type,
            disk_size: desired.disk_size,
            ssh: network::build_ssh_access(input, desired)?,
        },
        settings: config::build_mutable_config(desired, scaling),
        tags: Default::default(),
    };
    limit_first_release(plan, input, desired, &mut request)?;
    plan.require_no_errors(check_ami_support(request.settings.warm_pool, ami_type.or(Some(AmiType::Custom))))?;
    windows::report_new_ami(plan, input, &request, data.and_then(|data| data.image_id.as_deref()))?;
    Ok(ValidatedCreation { request, template })
}

/// The pinned release, or else the predecessor's if it fits. Without one, EKS picks the recommended release.
fn choose_release(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    predecessor: Option<LastInService>,
    ami_type: AmiType,
    kubernetes: KubernetesVersion,
) -> Option<String> {
    if desired.release.is_some() || desired.rollout.ami_updates == AmiUpdates::Automatic {
        return desired.release.clone();
    }
    let predecessor = predecessor?;
    // The AMI types of one family share their releases.
    let is_same_family = predecessor.ami_type?.parse::<AmiType>().ok()?.family() == ami_type.family();
    let fits = is_same_family && predecessor.version?.parse() == Ok(kubernetes);
    let usable_release = predecessor.release_version.filter(|release| !windows::has_expired(input, release));
    if fits { usable_release } else { None }
}
