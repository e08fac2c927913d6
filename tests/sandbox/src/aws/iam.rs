//! IAM roles and their managed policies.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    NODE_ROLE,
    error::{Result, SimError, require},
    fields::{Fields, is_valid_name},
    ids::{Location, generate_iam_id, seed_rng},
    instance_profiles::{self, InstanceProfile},
    paging::Pager,
    state::Context,
    tags::{self, Tags},
};

pub const SERVICE_LINKED_ROLE: &str = "AWSServiceRoleForAmazonEKSNodegroup";
const WORKER_POLICY: &str = "AmazonEKSWorkerNodePolicy";
const MAX_POLICIES: usize = 10;

pub struct Role {
    pub name: String,
    pub id: String,
    pub trust: Value,
    pub arn: String,
    path: String,
    description: Option<String>,
    boundary: Option<String>,
    policies: BTreeSet<String>,
    tags: Tags,
    created: Timestamp,
}

impl Role {
    fn new(location: &Location, path: &str, name: &str, trust: Value) -> Self {
        let arn = location.global_arn("iam", &format!("role{path}{name}"));
        Self {
            name: name.into(),
            id: generate_iam_id("AROA", &mut seed_rng(&arn)),
            trust,
            arn,
            path: path.into(),
            description: None,
            boundary: None,
            policies: BTreeSet::new(),
            tags: Tags::new(),
            created: Timestamp::now(),
        }
    }

    /// IAM-4: a node joins only if its role has `AmazonEKSWorkerNodePolicy`.
    pub fn allows_node_join(&self) -> bool {
        self.policies.iter().any(|arn| get_last_segment(arn) == WORKER_POLICY)
    }

    pub fn describe(&self) -> Value {
        let boundary = |arn| json!({"PermissionsBoundaryType": "Policy", "PermissionsBoundaryArn": arn});
        json!({"Role": {
            "RoleName": self.name,
            "RoleId": self.id,
            "Arn": self.arn,
            "Path": self.path,
            "Description": self.description,
            "CreateDate": format!("{:.0}", self.created),
            "AssumeRolePolicyDocument": self.trust,
            "MaxSessionDuration": 3600,
            "PermissionsBoundary": self.boundary.as_ref().map(boundary),
            "Tags": (!self.tags.is_empty()).then(|| tags::to_list(&self.tags)),
        }})
    }
}

/// Keyed by the name in lower case, since IAM ignores case.
pub struct Roles(HashMap<String, Role>);

impl Roles {
    pub fn with_seed_data(location: &Location) -> Self {
        let build_trust_policy = |service: &str| {
            let statement =
                json!({"Effect": "Allow", "Principal": {"Service": [service]}, "Action": ["sts:AssumeRole"]});
            json!({"Version": "2012-10-17", "Statement": [statement]})
        };
        let policies = [WORKER_POLICY, "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryReadOnly"];
        let node = Role {
            policies: policies.map(|name| format!("arn:{}:iam::aws:policy/{name}", location.partition())).into(),
            ..Role::new(location, "/", NODE_ROLE, build_trust_policy("ec2.amazonaws.com"))
        };
        let service = "eks-nodegroup.amazonaws.com";
        let linked = Role::new(
            location,
            &format!("/aws-service-role/{service}/"),
            SERVICE_LINKED_ROLE,
            build_trust_policy(service),
        );
        Self([node, linked].map(|role| (role.name.to_lowercase(), role)).into())
    }

    pub fn find_by_arn(&self, arn: &str) -> Option<&Role> {
        self.0.get(&get_last_segment(arn).to_lowercase()).filter(|role| role.arn == arn)
    }

    fn find_requested_role(&mut self, request: &Value) -> Result<&mut Role> {
        let name = request.require_str("RoleName")?;
        let role = self.0.get_mut(&name.to_lowercase());
        role.ok_or_else(|| no_such_entity(format!("The role with name {name} cannot be found.")))
    }
}

pub fn handle_action(cx: &mut Context, action: &str, request: &Value) -> Result {
    match action {
        "CreateRole" => return create_role(cx, request),
        "GetRole" => return Ok(cx.roles.find_requested_role(request)?.describe()),
        "GetPolicy" => return get_policy(request),
        "ListAttachedRolePolicies" => return list_policies(cx.roles.find_requested_role(request)?, request),
        "ListInstanceProfilesForRole" => {
            return instance_profiles::list_for_role(
                &cx.instance_profiles,
                cx.roles.find_requested_role(request)?,
                request,
            );
        }
        "DeleteRole" => delete_role(cx.roles, &cx.instance_profiles, request)?,
        "AttachRolePolicy" => {
            attach_policy(cx.roles.find_requested_role(request)?, parse_policy_arn(request, "PolicyArn")?)?
        }
        "DetachRolePolicy" => {
            detach_policy(cx.roles.find_requested_role(request)?, parse_policy_arn(request, "PolicyArn")?)?
        }
        "TagRole" => {
            tags::add(&mut cx.roles.find_requested_role(request)?.tags, tags::from_list(request.get_list("Tags"))?)?
        }
        "UntagRole" => {
            let keys = request.get_strings("TagKeys");
            cx.roles.find_requested_role(request)?.tags.retain(|key, _| !keys.contains(&key.as_str()));
        }
        "PutRolePermissionsBoundary" => {
            cx.roles.find_requested_role(request)?.boundary =
                Some(parse_policy_arn(request, "PermissionsBoundary")?.into());
        }
        "DeleteRolePermissionsBoundary" => cx.roles.find_requested_role(request)?.boundary = None,
        "UpdateAssumeRolePolicy" => {
            cx.roles.find_requested_role(request)?.trust = parse_policy_document(request, "PolicyDocument")?
        }
        other => return Err(SimError::unknown_action(other)),
    }
    Ok(json!({}))
}

fn create_role(cx: &mut Context, request: &Value) -> Result {
    let (name, path) = (request.require_str("RoleName")?, request.get_str("Path").unwrap_or("/"));
    require!(is_valid_name(name, 1..=64, "_+=,.@-"), "The specified value for roleName is invalid: '{name}'");
    require!(path.starts_with('/') && path.ends_with('/'), "The path must begin and end with /.");
    let boundary = request.has_field("PermissionsBoundary").then(|| parse_policy_arn(request, "PermissionsBoundary"));
    let role = Role {
        description: request.get_str("Description").map(String::from),
        boundary: boundary.transpose()?.map(String::from),
        tags: tags::validate_tags(tags::from_list(request.get_list("Tags"))?)?,
        ..Role::new(&cx.region.location, path, name, parse_policy_document(request, "AssumeRolePolicyDocument")?)
    };
    if !role.tags.is_empty() {
        cx.require_permission("iam:TagRole")?;
    }
    if cx.roles.find_requested_role(request).is_ok() {
        return Err(SimError::new(409, "EntityAlreadyExists", format!("Role with name {name} already exists.")));
    }
    Ok(cx.roles.0.entry(name.to_lowercase()).or_insert(role).describe())
}

fn delete_role(roles: &mut Roles, profiles: &[InstanceProfile], request: &Value) -> Result<()> {
    let role = roles.find_requested_role(request)?;
    if !role.policies.is_empty() {
        return Err(SimError::new(409, "DeleteConflict", "Cannot delete entity, must detach all policies first."));
    }
    // IAM-6: a role that an instance profile contains cannot be deleted.
    if profiles.iter().any(|profile| profile.role_arn == role.arn) {
        let message = "Cannot delete entity, must remove roles from instance profile first.";
        return Err(SimError::new(409, "DeleteConflict", message));
    }
    let key = role.name.to_lowercase();
    roles.0.remove(&key);
    Ok(())
}

fn attach_policy(role: &mut Role, arn: &str) -> Result<()> {
    if role.policies.len() >= MAX_POLICIES && !role.policies.contains(arn) {
        let message = format!("Cannot exceed quota for PoliciesPerRole: {MAX_POLICIES}");
        return Err(SimError::new(409, "LimitExceeded", message));
    }
    role.policies.insert(arn.into());
    Ok(())
}

fn detach_policy(role: &mut Role, arn: &str) -> Result<()> {
    role.policies.take(arn).map(drop).ok_or_else(|| no_such_entity(format!("Policy {arn} was not found.")))
}

fn list_policies(role: &Role, request: &Value) -> Result {
    let policies =
        role.policies.iter().map(|arn| (arn, json!({"PolicyName": get_last_segment(arn), "PolicyArn": arn})));
    let (page, marker) = Pager::new(request, ["MaxItems", "Marker"], 1..=1000)?.take_page(policies);
    Ok(json!({"AttachedPolicies": page, "IsTruncated": marker.is_some(), "Marker": marker}))
}

/// Every well-formed policy ARN exists.
fn get_policy(request: &Value) -> Result {
    let arn = parse_policy_arn(request, "PolicyArn")?;
    Ok(json!({"Policy": {
        "PolicyName": get_last_segment(arn),
        "PolicyId": generate_iam_id("ANPA", &mut seed_rng(arn)),
        "Arn": arn,
        "DefaultVersionId": "v1",
        "IsAttachable": true,
    }}))
}

fn parse_policy_arn<'a>(request: &'a Value, field: &str) -> Result<&'a str> {
    let arn = request.require_str(field)?;
    let is_policy = arn.starts_with("arn:") && arn.contains(":iam::") && arn.contains(":policy/");
    is_policy.then_some(arn).ok_or_else(|| SimError::new(400, "InvalidInput", format!("ARN {arn} is not valid.")))
}

fn parse_policy_document(request: &Value, field: &str) -> Result {
    let document = request.require_str(field)?.parse::<Value>().ok().filter(Value::is_object);
    document.ok_or_else(|| SimError::new(400, "MalformedPolicyDocument", "This policy contains invalid Json"))
}

fn get_last_segment(arn: &str) -> &str {
    arn.rsplit('/').next().unwrap_or(arn)
}

fn no_such_entity(message: String) -> SimError {
    SimError::new(404, "NoSuchEntity", message)
}
