//! IAM calls.

use super::{collect_pages, ignore_not_found, non_empty_list, session::Calls};
use crate::model::{
    Tags,
    account::{AwsError, Role},
    mutation::MutationResponse,
};
use aws_sdk_iam::types as sdk;
use serde_json::json;
use std::collections::BTreeSet;

impl Calls<'_> {
    pub async fn get_role(&self, name: &str) -> Result<Option<Role>, AwsError> {
        let response =
            ignore_not_found(self.send("iam", "GetRole", self.session.iam.get_role().role_name(name).send()).await)?;
        Ok(response.and_then(|response| response.role).map(|role| Role {
            arn: role.arn,
            path: role.path,
            boundary: role.permissions_boundary.and_then(|boundary| boundary.permissions_boundary_arn),
            tags: role.tags.into_iter().flatten().map(|tag| (tag.key, tag.value)).collect(),
        }))
    }

    pub async fn list_role_policies(&self, name: &str) -> Result<BTreeSet<String>, AwsError> {
        let policies = collect_pages(|marker| async move {
            let request = self.session.iam.list_attached_role_policies().role_name(name).set_marker(marker);
            self.send("iam", "ListAttachedRolePolicies", request.send())
                .await
                .map(|page| (page.attached_policies, page.marker))
        });
        Ok(policies.await?.into_iter().filter_map(|policy| policy.policy_arn).collect())
    }

    /// Returns the names of the instance profiles that contain `role`. EKS creates one for each node group.
    pub async fn list_role_instance_profiles(&self, role: &str) -> Result<Vec<String>, AwsError> {
        let profiles = collect_pages(|marker| async move {
            let request = self.session.iam.list_instance_profiles_for_role().role_name(role).set_marker(marker);
            let page = self.send("iam", "ListInstanceProfilesForRole", request.send()).await?;
            Ok((Some(page.instance_profiles), page.marker))
        });
        let profiles = ignore_not_found(profiles.await)?.unwrap_or_default();
        Ok(profiles.into_iter().map(|profile| profile.instance_profile_name).collect())
    }

    pub async fn create_role(
        &self,
        name: &str,
        path: Option<String>,
        boundary: Option<String>,
        tags: &Tags,
    ) -> Result<MutationResponse, AwsError> {
        let principal = match self.session.caller.partition.as_str() {
            "aws-cn" => "ec2.amazonaws.com.cn",
            "aws-iso" => "ec2.c2s.ic.gov",
            "aws-iso-b" => "ec2.sc2s.sgov.gov",
            _ => "ec2.amazonaws.com",
        };
        let statement = json!({"Effect": "Allow", "Principal": {"Service": [principal]}, "Action": ["sts:AssumeRole"]});
        let request = (self.session.iam.create_role())
            .role_name(name)
            .set_path(path)
            .set_permissions_boundary(boundary.clone())
            .assume_role_policy_document(json!({"Version": "2012-10-17", "Statement": [statement]}).to_string())
            .set_tags(to_sdk_tags(tags));
        let created = self.send("iam", "CreateRole", request.send()).await?.role;
        let (arn, path) = created.map(|role| (role.arn, role.path)).unwrap_or_default();
        Ok(MutationResponse::Role(Role { arn, path, boundary, tags: tags.clone() }))
    }

    pub async fn delete_role(&self, name: &str) -> Result<MutationResponse, AwsError> {
        self.send("iam", "DeleteRole", self.session.iam.delete_role().role_name(name).send())
            .await
            .map(|_| MutationResponse::Done)
    }

    pub async fn attach_policy(&self, role: &str, policy: &str) -> Result<MutationResponse, AwsError> {
        let request = self.session.iam.attach_role_policy().role_name(role).policy_arn(policy);
        self.send("iam", "AttachRolePolicy", request.send()).await.map(|_| MutationResponse::Done)
    }

    pub async fn detach_policy(&self, role: &str, policy: &str) -> Result<MutationResponse, AwsError> {
        let request = self.session.iam.detach_role_policy().role_name(role).policy_arn(policy);
        self.send("iam", "DetachRolePolicy", request.send()).await.map(|_| MutationResponse::Done)
    }

    pub async fn set_permissions_boundary(
        &self,
        role: &str,
        boundary: Option<&str>,
    ) -> Result<MutationResponse, AwsError> {
        let iam = &self.session.iam;
        match boundary {
            Some(arn) => {
                let request = iam.put_role_permissions_boundary().role_name(role).permissions_boundary(arn);
                self.send("iam", "PutRolePermissionsBoundary", request.send()).await.map(|_| MutationResponse::Done)
            }
            None => {
                let request = iam.delete_role_permissions_boundary().role_name(role);
                self.send("iam", "DeleteRolePermissionsBoundary", request.send()).await.map(|_| MutationResponse::Done)
            }
        }
    }

    pub async fn tag_role(&self, role: &str, tags: &Tags) -> Result<MutationResponse, AwsError> {
        self.send("iam", "TagRole", self.session.iam.tag_role().role_name(role).set_tags(to_sdk_tags(tags)).send())
            .await
            .map(|_| MutationResponse::Done)
    }

    pub async fn untag_role(&self, role: &str, keys: &[String]) -> Result<MutationResponse, AwsError> {
        let request = self.session.iam.untag_role().role_name(role).set_tag_keys(Some(keys.to_vec()));
        self.send("iam", "UntagRole", request.send()).await.map(|_| MutationResponse::Done)
    }
}

fn to_sdk_tags(tags: &Tags) -> Option<Vec<sdk::Tag>> {
    non_empty_list(tags.iter().filter_map(|(key, value)| sdk::Tag::builder().key(key).value(value).build().ok()))
}
