//! Checks the permissions that a drain needs, with SelfSubjectAccessReviews.

use super::client::{RequestError, WorkloadClient};
use crate::{model::workload::WorkloadError, util::text::join_items};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{api::PostParams, core::Request};
use serde_json::{Value, json};

const MAX_CONCURRENT_REVIEWS: usize = 4;

/// API group, resource and verbs, as in `config/workload/rbac.yaml`.
const REQUIRED_RULES: [(&str, &str, &[&str]); 10] = [
    ("", "nodes", &["list", "watch", "patch"]),
    ("", "pods", &["list", "watch", "delete"]),
    ("", "pods/eviction", &["create"]),
    ("", "persistentvolumes", &["list", "watch"]),
    ("policy", "poddisruptionbudgets", &["list", "watch"]),
    ("storage.k8s.io", "volumeattachments", &["list", "watch"]),
    ("apps", "deployments", &["list", "watch"]),
    ("apps", "replicasets", &["list", "watch"]),
    ("apps", "statefulsets", &["list", "watch"]),
    ("apps", "daemonsets", &["list", "watch"]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
struct Permission<'a> {
    group: &'a str,
    resource: &'a str,
    verb: &'a str,
}

fn list_required_permissions() -> Vec<Permission<'static>> {
    let expand_rule = |(group, resource, verbs): (_, _, &'static [_])| {
        verbs.iter().map(move |&verb| Permission { group, resource, verb })
    };
    REQUIRED_RULES.into_iter().flat_map(expand_rule).collect()
}

impl WorkloadClient {
    pub async fn check_access(&self) -> Result<(), WorkloadError> {
        let reviews: Vec<_> =
            list_required_permissions().into_iter().map(|required| self.review_permission(required)).collect();
        let results = stream::iter(reviews).buffered(MAX_CONCURRENT_REVIEWS).try_collect::<Vec<_>>().await;
        let results = results.map_err(|error| self.describe_error("check permissions", error))?;
        let missing = join_items(results.into_iter().flatten(), ", ");
        if missing.is_empty() {
            return Ok(());
        }
        Err(WorkloadError::Denied(format!(
            "EKS cluster {} does not grant these permissions: {missing}; bind the ClusterRole ekspool-workload to a group of \
             the pool's access entry",
            self.endpoint.cluster_name
        )))
    }

    /// Returns `<verb> <resource>` if the permission is not granted.
    async fn review_permission(&self, permission: Permission<'static>) -> Result<Option<String>, RequestError> {
        let Permission { group, resource: path, verb } = permission;
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {"group": group, "resource": resource, "subresource": subresource, "verb": verb}},
        });
        let request = Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
            .create(&PostParams::default(), review.to_string().into())?;
        let response: Value = self.send_for_json(request).await?;
        Ok((response["status"]["allowed"] != true).then(|| format!("{verb} {path}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::rbac::v1::ClusterRole;
    use serde::Deserialize;

    #[test]
    fn the_shipped_cluster_role_grants_exactly_the_checked_permissions() {
        let mut documents = serde_yaml::Deserializer::from_str(include_str!("../../config/workload/rbac.yaml"));
        let role = ClusterRole::deserialize(documents.next().unwrap()).unwrap();
        let mut granted = Vec::new();
        for rule in role.rules.iter().flatten() {
            let group = &rule.api_groups.as_ref().unwrap()[0];
            for resource in rule.resources.iter().flatten() {
                granted.extend(rule.verbs.iter().map(|verb| Permission { group, resource, verb }));
            }
        }
        assert_eq!(granted, list_required_permissions());
    }
}
