//! The nodes' IAM role: an existing one, or one that the pool creates and owns.
//!
//! IAM is global, so a role belongs to a pool, its EKS cluster and its management cluster together.

use super::{binding_change::BindingChange, input::PlanInput, sub_plan::SubPlan, tags};
use crate::{
    api::{binding::Origin, diagnostic::Reason, names},
    model::{
        account::Role,
        desired::{DesiredNodegroup, DesiredRole},
        mutation::{AwsMutation, FieldChange, TagTarget},
        nodegroup::Nodegroup,
        observed::{PlanError, PlanResult, ignore_blocked},
    },
    util::text::join_items,
    validation::impact::SpecField,
};
use std::collections::BTreeSet;

/// The policies that CAPA attaches, so that a takeover changes none.
const NODE_POLICIES: [&str; 3] =
    ["AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryReadOnly"];

/// Returns the ARN of the role for a new node group, once the role needs no more mutations.
pub(super) fn plan_role_for_creation(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
) -> PlanResult<Option<String>> {
    let location = &input.binding.location;
    let name = match desired.role.name.as_ref().or(input.binding.role.as_ref()) {
        Some(name) => name.clone(),
        None if input.policy.create_roles => {
            names::generate_name(&format!("{}-{}", location.cluster, location.nodegroup), "nodegroup-iam-service-role")
        }
        None => names::DEFAULT_NODE_ROLE.to_owned(),
    };
    report_missing_ipv6_policy(plan, input, desired, &name)?;
    let Some(role) = input.observed.role(name.clone())? else {
        plan_role_creation(plan, input, desired, name)?;
        return Ok(None);
    };
    if is_owned(input, role) {
        plan.change_binding(BindingChange::Role(name.clone()));
        plan_owned_role(plan, input, desired, &name, role, 0)?;
    } else if input.status.nodegroup.is_none() || is_new_for_replacement(input, &name)? {
        check_namespace(input, &name, role)?;
    }
    Ok((!plan.has_mutation()).then(|| role.arn.clone()))
}

/// IAM-9: the VPC CNI needs `ec2:AssignIpv6Addresses`, which no AWS managed policy for nodes grants. The policy's name
/// is a convention and the CNI may have its own role, so this is only a warning.
pub(super) fn report_missing_ipv6_policy(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    role_name: &str,
) -> PlanResult {
    let is_ipv6_policy = |arn: &String| arn.to_lowercase().contains("ipv6");
    let lacks_policy = || -> PlanResult<bool> {
        let is_ipv6 = input.require_cluster()?.service_cidr.as_ref().is_some_and(|cidr| cidr.contains(':'));
        if !is_ipv6 || desired.role.policies.iter().any(is_ipv6_policy) {
            return Ok(false);
        }
        Ok(input.observed.role(role_name.to_owned())?.is_none()
            || !input.observed.role_policies(role_name.to_owned())?.iter().any(is_ipv6_policy))
    };
    if ignore_blocked(lacks_policy())? == Some(true) {
        plan.add_diagnostic(Reason::NetworkSuspect.with_message(format!(
            "EKS cluster {} uses IPv6, which AmazonEKS_CNI_Policy does not cover: unless the CNI has its own role, \
             attach an AmazonEKS_CNI_IPv6_Policy to IAM role {role_name}, with spec.roleAdditionalPolicies if the \
             pool owns that role",
            input.binding.location.cluster
        )));
    }
    Ok(())
}

/// Whether a replacement moves the nodes to this role from another one. `input` is then the view of green.
fn is_new_for_replacement(input: &PlanInput, role: &str) -> PlanResult<bool> {
    if input.binding.replacement.is_none() {
        return Ok(false);
    }
    Ok(input.observed.nodegroup(input.standby_id())?.as_ref().is_some_and(|blue| blue.role_name() != role))
}

fn plan_role_creation(plan: &mut SubPlan, input: &PlanInput, desired: &DesiredNodegroup, name: String) -> PlanResult {
    if !input.policy.create_roles {
        let advice = "create it, set spec.roleName to an existing role, or run the operator with --create-roles";
        return Err(Reason::RoleInvalid.with_message(format!("IAM role {name} does not exist: {advice}")).into());
    }
    list_desired_policies(input, &desired.role)?;
    plan.change_binding(BindingChange::Role(name.clone()));
    let change = FieldChange::new("role", (), &name);
    let tags = tags::merge_user_tags(plan, desired, tags::build_ownership_tags(input));
    let tags = tags::add_management_cluster_tag(input, tags);
    let (path, boundary) = (desired.role.path.clone(), desired.role.boundary.clone());
    plan.add_in_place_mutation(input, AwsMutation::CreateRole { name, path, boundary, tags }, vec![change])
}

/// Rejects a role that a pool in another namespace owns, since that pool controls its permissions.
fn check_namespace(input: &PlanInput, name: &str, role: &Role) -> PlanResult {
    let Some(owner) = role.tags.get(names::OWNER_TAG) else { return Ok(()) };
    if owner.split('/').next() == Some(&input.pool.key.namespace) {
        return Ok(());
    }
    if input.find_foreign_management_cluster(&role.tags).is_some() || *input.observed.pool_exists(owner.clone())? {
        let message =
            format!("spec.roleName: IAM role {name} belongs to pool {owner}, in another namespace: name another role");
        return Err(Reason::RoleInvalid.with_message(message).into());
    }
    Ok(())
}

fn has_cluster_tag(input: &PlanInput, role: &Role) -> bool {
    role.tags.get(&names::format_cluster_tag(&input.binding.location.cluster)).is_some_and(|value| value == "owned")
}

fn is_tagged_for_pool(input: &PlanInput, role: &Role) -> bool {
    role.tags.get(names::OWNER_TAG) == Some(&input.binding.pool) && has_cluster_tag(input, role)
}

fn is_owned(input: &PlanInput, role: &Role) -> bool {
    input.policy.create_roles
        && is_tagged_for_pool(input, role)
        && input.find_foreign_management_cluster(&role.tags).is_none()
}

/// Whether a pool that owns a node group with this role may claim the role.
fn is_claimable(input: &PlanInput, role: &Role) -> bool {
    let is_from_capa = input.binding.origin == Origin::TakenOver
        && has_cluster_tag(input, role)
        && !role.tags.contains_key(names::OWNER_TAG);
    is_from_capa || is_tagged_for_pool(input, role)
}

/// Records the role of an adopted node group. `capa_role` is what was requested from CAPA, at a takeover.
pub(super) fn adopt_role(
    plan: &mut SubPlan,
    input: &PlanInput,
    capa_role: Option<&DesiredRole>,
    nodegroup: &Nodegroup,
) -> PlanResult {
    if !input.policy.create_roles {
        return Ok(());
    }
    let name = nodegroup.role_name().to_owned();
    let Some(role) = input.observed.role(name.clone())?.as_ref().filter(|role| is_claimable(input, role)) else {
        return Ok(());
    };
    plan.change_binding(BindingChange::Role(name));
    let Some(capa_role) = capa_role else { return Ok(()) };
    if capa_role.boundary != role.boundary {
        plan.mark_unapplied(SpecField::RolePermissionsBoundary.path(), &[&capa_role.boundary]);
    }
    if capa_role.path.as_ref().is_some_and(|path| *path != role.path) {
        plan.mark_unapplied(SpecField::RolePath.path(), &capa_role.path);
    }
    Ok(())
}

pub(super) fn plan_role(input: &PlanInput, desired: &DesiredNodegroup, nodegroup: &Nodegroup) -> SubPlan {
    SubPlan::build(|plan| {
        let name = nodegroup.role_name();
        if input.policy.create_roles
            && input.binding.role.as_deref() == Some(name)
            && let Some(role) = input.observed.role(name.to_owned())?
            && is_claimable(input, role)
        {
            return plan_owned_role(plan, input, desired, name, role, 1);
        }
        let role_fields = [
            (SpecField::RoleAdditionalPolicies, !desired.role.policies.is_empty()),
            (SpecField::RolePath, desired.role.path.is_some()),
            (SpecField::RolePermissionsBoundary, desired.role.boundary.is_some()),
        ];
        for (field, _) in role_fields.into_iter().filter(|(_, is_set)| *is_set) {
            plan.add_diagnostic(Reason::NoEffect.with_message(format!(
                "{} has no effect, because this pool does not own IAM role {name}: set it in IAM",
                field.path()
            )));
        }
        Ok(())
    })
}

fn plan_owned_role(
    plan: &mut SubPlan,
    input: &PlanInput,
    desired: &DesiredNodegroup,
    name: &str,
    role: &Role,
    own_nodegroup_count: usize,
) -> PlanResult {
    let target = TagTarget::Role(name.to_owned());
    let claimed_tags = tags::plan_claim(plan, input, target.clone(), &role.tags)?;
    let attached = input.observed.role_policies(name.to_owned())?;
    let policies = list_desired_policies(input, &desired.role)?;
    for policy in policies.difference(attached) {
        let mutation = AwsMutation::AttachPolicy { role: name.to_owned(), policy: policy.clone() };
        plan.add_in_place_mutation(input, mutation, vec![FieldChange::new("role.policies", (), policy)])?;
    }
    let surplus = attached - &policies;
    if !surplus.is_empty() {
        match find_other_nodegroup(input, name, own_nodegroup_count)? {
            Some(usage) => plan.add_diagnostic(Reason::NoEffect.with_message(format!(
                "IAM role {name} keeps {}, because {usage}: detach it in IAM",
                join_items(&surplus, ", ")
            ))),
            None => detach_policies(plan, input, name, &surplus)?,
        }
    }
    let boundary = &desired.role.boundary;
    let is_boundary_unapplied = plan.check_unapplied(input, SpecField::RolePermissionsBoundary.path(), &[boundary]);
    if !is_boundary_unapplied && *boundary != role.boundary {
        let mutation = AwsMutation::SetBoundary { role: name.to_owned(), boundary: boundary.clone() };
        let change = FieldChange::new("role.permissionsBoundary", &role.boundary, boundary);
        plan.add_in_place_mutation(input, mutation, vec![change])?;
    }
    let desired_tags = tags::merge_user_tags(plan, desired, tags::build_ownership_tags(input));
    tags::plan_tags(plan, input, target, &claimed_tags, &desired_tags)?;
    if let Some(path) = &desired.role.path
        && *path != role.path
        && !plan.check_unapplied(input, SpecField::RolePath.path(), path)
    {
        let message =
            format!("spec.rolePath: IAM cannot move role {name} from {} to {path}: restore the value", role.path);
        return Err(Reason::ImmutableField.with_message(message).into());
    }
    Ok(())
}

fn detach_policies(plan: &mut SubPlan, input: &PlanInput, role: &str, policies: &BTreeSet<String>) -> PlanResult {
    for policy in policies {
        let mutation = AwsMutation::DetachPolicy { role: role.to_owned(), policy: policy.clone() };
        plan.add_in_place_mutation(input, mutation, vec![FieldChange::new("role.policies", policy, ())])?;
    }
    Ok(())
}

fn list_desired_policies(input: &PlanInput, role: &DesiredRole) -> PlanResult<BTreeSet<String>> {
    if !role.policies.is_empty() && !input.policy.allow_additional_policies {
        let message = "spec.roleAdditionalPolicies needs the operator to run with --allow-additional-policies";
        return Err(Reason::RoleInvalid.with_message(message).into());
    }
    let partition = &input.observed.caller(())?.partition;
    let standard = NODE_POLICIES.map(|name| format!("arn:{partition}:iam::aws:policy/{name}"));
    Ok(standard.into_iter().chain(role.policies.iter().cloned()).collect())
}

/// Deletes the pool's role, unless another pool or node group uses it.
pub(super) fn plan_role_deletion(input: &PlanInput) -> SubPlan {
    SubPlan::build(|plan| {
        let (Some(name), true) = (&input.binding.role, input.policy.create_roles) else { return Ok(()) };
        if !input.observed.role(name.clone())?.as_ref().is_some_and(|role| is_owned(input, role)) {
            return Ok(());
        }
        let usage = match input.observed.role_user(name.clone())? {
            Some(pool) => Some(format!("pool {pool} uses it")),
            None => find_other_nodegroup(input, name, 0)?,
        };
        if let Some(usage) = usage {
            let message = format!("IAM role {name} is kept, because {usage}: delete it in IAM once it is unused");
            plan.add_diagnostic(Reason::NoEffect.with_message(message));
            return Ok(());
        }
        detach_policies(plan, input, name, input.observed.role_policies(name.clone())?)?;
        plan.add_in_place_mutation(
            input,
            AwsMutation::DeleteRole(name.clone()),
            vec![FieldChange::new("role", name, ())],
        )
    })
}

/// Describes why another node group may be using the role. EKS creates one instance profile for each node group, so
/// the role's instance profiles reveal users in every cluster and region.
fn find_other_nodegroup(input: &PlanInput, role: &str, own_nodegroup_count: usize) -> PlanResult<Option<String>> {
    let profiles = match input.observed.role_instance_profiles(role.to_owned()) {
        Ok(profiles) => profiles,
        Err(PlanError::Blocked(failure)) if failure.reason == Reason::AccessDenied => {
            return Ok(Some(format!("its users cannot be listed ({failure})")));
        }
        Err(error) => return Err(error),
    };
    if profiles.len() <= own_nodegroup_count {
        return Ok(None);
    }
    let in_cluster = input.list_other_nodegroups()?.into_iter().find(|nodegroup| nodegroup.role_name() == role);
    Ok(Some(match in_cluster {
        Some(nodegroup) => format!("node group {} uses it", nodegroup.name),
        None => format!("another node group uses it (instance profiles: {})", join_items(profiles, ", ")),
    }))
}
