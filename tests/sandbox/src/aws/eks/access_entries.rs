//! Access entries, which map IAM principals to Kubernetes users and groups.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    cluster::{Cluster, find_cluster_mut},
    create_pager,
    nodegroup::to_epoch_seconds,
    not_found, resource_in_use,
};
use crate::aws::{
    error::{Result, SimError, require},
    fields::Fields,
    state::{Caller, Context},
};

const SESSION_NAME_PLACEHOLDER: &str = "{{SessionName}}";

pub struct AccessEntry {
    principal_arn: String,
    username: String,
    groups: Vec<String>,
    created: Timestamp,
}

/// The result of a successful authentication.
pub struct KubernetesUser {
    pub username: String,
    pub groups: Vec<String>,
}

impl AccessEntry {
    /// AE-2: the default username is a user's ARN, or the ARN of a role's session.
    pub fn new(principal_arn: &str, groups: &[&str], created: Timestamp) -> Self {
        let username = match get_session_arn_prefix(principal_arn) {
            Some(prefix) => format!("{prefix}{SESSION_NAME_PLACEHOLDER}"),
            None => principal_arn.into(),
        };
        let groups = groups.iter().copied().map(String::from).collect();
        Self { principal_arn: principal_arn.into(), username, groups, created }
    }

    /// The Kubernetes user of `caller`, if it is this entry's principal or a session of that role.
    pub fn map_caller(&self, caller: &Caller) -> Option<KubernetesUser> {
        let caller_arn = caller.arn();
        let username = match get_session_arn_prefix(&self.principal_arn) {
            Some(prefix) => self.username.replace(SESSION_NAME_PLACEHOLDER, caller_arn.strip_prefix(&prefix)?),
            None if caller_arn == self.principal_arn => self.username.clone(),
            None => return None,
        };
        Some(KubernetesUser { username, groups: self.groups.clone() })
    }

    fn describe(&self, cluster_name: &str) -> Value {
        json!({"accessEntry": {
            "clusterName": cluster_name,
            "principalArn": self.principal_arn,
            "username": self.username,
            "kubernetesGroups": self.groups,
            "type": "STANDARD",
            "createdAt": to_epoch_seconds(self.created),
            "modifiedAt": to_epoch_seconds(self.created),
        }})
    }
}

/// `arn:aws:sts::<account>:assumed-role/<name>/` for a role's ARN, and `None` for any other. It omits the role's path.
fn get_session_arn_prefix(principal_arn: &str) -> Option<String> {
    let (account_prefix, path) = principal_arn.split_once(":role/")?;
    Some(format!("{}:assumed-role/{}/", account_prefix.replace(":iam:", ":sts:"), path.rsplit('/').next()?))
}

pub fn create_entry(cx: &mut Context, request: &Value) -> Result {
    let (principal_arn, groups) = (request.require_str("principalArn")?, request.get_strings("kubernetesGroups"));
    // AE-1: the principal is an IAM user or an existing role. Only the caller's account is searched for the role.
    let is_role_in_account = principal_arn.starts_with(&cx.region.location.global_arn("iam", "role/"));
    let is_valid = principal_arn.contains(":iam::")
        && (principal_arn.contains(":user/") || principal_arn.contains(":role/"))
        && (!is_role_in_account || cx.roles.find_by_arn(principal_arn).is_some());
    require!(is_valid, "The specified principalArn is invalid: {principal_arn}");
    for group in &groups {
        require!(!group.starts_with("system:"), "The kubernetes group name {group} cannot start with system:");
    }
    let mut entry = AccessEntry::new(principal_arn, &groups, cx.view.now);
    if let Some(username) = request.get_str("username") {
        entry.username = username.into();
    }
    let cluster = find_cluster_with_entries(cx, request)?;
    if cluster.access_entries.contains_key(principal_arn) {
        return Err(resource_in_use(format!(
            "Cluster {} already has an access entry for {principal_arn}.",
            cluster.name
        )));
    }
    let response = entry.describe(&cluster.name);
    cluster.access_entries.insert(principal_arn.into(), entry);
    Ok(response)
}

pub fn describe_entry(cx: &mut Context, request: &Value) -> Result {
    let (cluster, principal_arn) = (find_cluster_with_entries(cx, request)?, request.require_str("principalArn")?);
    let entry = cluster.access_entries.get(principal_arn).ok_or_else(|| not_found("access entry", principal_arn))?;
    Ok(entry.describe(&cluster.name))
}

pub fn list_entries(cx: &mut Context, request: &Value) -> Result {
    let principal_arns = find_cluster_with_entries(cx, request)?.access_entries.keys();
    let (page, token) = create_pager(request)?.take_page(principal_arns.map(|arn| (arn, json!(arn))));
    Ok(json!({"accessEntries": page, "nextToken": token}))
}

pub fn delete_entry(cx: &mut Context, request: &Value) -> Result {
    let (cluster, principal_arn) = (find_cluster_with_entries(cx, request)?, request.require_str("principalArn")?);
    cluster.access_entries.remove(principal_arn).ok_or_else(|| not_found("access entry", principal_arn))?;
    Ok(json!({}))
}

/// AE-3: access entries need the authentication mode `API` or `API_AND_CONFIG_MAP`.
fn find_cluster_with_entries<'a>(cx: &'a mut Context, request: &Value) -> Result<&'a mut Cluster> {
    let cluster = find_cluster_mut(cx.region, request)?;
    if !cluster.supports_access_entries() {
        return Err(SimError::invalid_request(
            "The cluster's authentication mode must be set to one of [API, API_AND_CONFIG_MAP] to perform this operation.",
        ));
    }
    Ok(cluster)
}
