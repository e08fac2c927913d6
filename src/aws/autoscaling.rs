//! Auto Scaling calls.

use super::{collect_pages, non_empty_list, non_empty_text, session::Calls};
use crate::api::names::NODE_TEMPLATE_TAG_PREFIX;
use crate::model::{
    Tags,
    account::AwsError,
    mutation::MutationResponse,
    nodegroup::{AutoScalingGroup, Hook},
};
use aws_sdk_autoscaling::types as sdk;
use std::collections::HashMap;

impl Calls<'_> {
    /// Fails as a whole if any page does, so that no instance list is partial.
    pub async fn describe_auto_scaling_groups(
        &self,
        names: &[String],
    ) -> Result<HashMap<String, AutoScalingGroup>, AwsError> {
        let groups = collect_pages(|token| async move {
            let request =
                self.session.autoscaling.describe_auto_scaling_groups().max_records(100).set_next_token(token);
            let request = request.set_auto_scaling_group_names(Some(names.to_vec()));
            let page = self.send("autoscaling", "DescribeAutoScalingGroups", request.send()).await?;
            Ok((
                non_empty_list(page.auto_scaling_groups.into_iter().flatten().map(read_auto_scaling_group)),
                page.next_token,
            ))
        });
        Ok(groups.await?.into_iter().collect())
    }

    pub async fn tag_auto_scaling_group(&self, name: &str, tags: &Tags) -> Result<MutationResponse, AwsError> {
        let tags = tags.iter().map(|(key, value)| {
            // AS-7: cluster-autoscaler reads these from the group. On an instance they would count toward its 50 tags.
            let is_for_instances = !key.starts_with(NODE_TEMPLATE_TAG_PREFIX);
            build_tag(name, key).value(value).propagate_at_launch(is_for_instances).build()
        });
        let request = self.session.autoscaling.create_or_update_tags().set_tags(non_empty_list(tags));
        self.send("autoscaling", "CreateOrUpdateTags", request.send()).await.map(|_| MutationResponse::Done)
    }

    pub async fn untag_auto_scaling_group(&self, name: &str, keys: &[String]) -> Result<MutationResponse, AwsError> {
        let request = self
            .session
            .autoscaling
            .delete_tags()
            .set_tags(non_empty_list(keys.iter().map(|key| build_tag(name, key).build())));
        self.send("autoscaling", "DeleteTags", request.send()).await.map(|_| MutationResponse::Done)
    }

    pub async fn describe_lifecycle_hooks(&self, group: &str) -> Result<Vec<Hook>, AwsError> {
        let request = self.session.autoscaling.describe_lifecycle_hooks().auto_scaling_group_name(group);
        let hooks = self.send("autoscaling", "DescribeLifecycleHooks", request.send()).await?.lifecycle_hooks;
        let read_hook = |hook: sdk::LifecycleHook| Hook {
            name: hook.lifecycle_hook_name.unwrap_or_default(),
            transition: hook.lifecycle_transition.unwrap_or_default(),
            heartbeat_seconds: hook.heartbeat_timeout.unwrap_or_default(),
            default_result: hook.default_result.unwrap_or_default(),
            target_arn: non_empty_text(hook.notification_target_arn),
            role_arn: non_empty_text(hook.role_arn),
            metadata: non_empty_text(hook.notification_metadata),
        };
        Ok(hooks.into_iter().flatten().map(read_hook).collect())
    }

    pub async fn put_lifecycle_hook(&self, group: &str, hook: &Hook) -> Result<MutationResponse, AwsError> {
        let request = (self.session.autoscaling.put_lifecycle_hook())
            .auto_scaling_group_name(group)
            .lifecycle_hook_name(&hook.name)
            .lifecycle_transition(&hook.transition)
            .heartbeat_timeout(hook.heartbeat_seconds)
            .default_result(&hook.default_result)
            .set_notification_target_arn(hook.target_arn.clone())
            .set_role_arn(hook.role_arn.clone())
            .set_notification_metadata(hook.metadata.clone());
        self.send("autoscaling", "PutLifecycleHook", request.send()).await.map(|_| MutationResponse::Done)
    }

    pub async fn delete_lifecycle_hook(&self, group: &str, name: &str) -> Result<MutationResponse, AwsError> {
        let request =
            self.session.autoscaling.delete_lifecycle_hook().auto_scaling_group_name(group).lifecycle_hook_name(name);
        self.send("autoscaling", "DeleteLifecycleHook", request.send()).await.map(|_| MutationResponse::Done)
    }
}

fn build_tag(group: &str, key: &str) -> sdk::builders::TagBuilder {
    sdk::Tag::builder().resource_type("auto-scaling-group").resource_id(group).key(key)
}

fn read_auto_scaling_group(group: sdk::AutoScalingGroup) -> (String, AutoScalingGroup) {
    let mixed_policy_template =
        group.mixed_instances_policy.and_then(|policy| policy.launch_template?.launch_template_specification);
    let current_version = group.launch_template.or(mixed_policy_template).and_then(|template| template.version);
    let mut instances = group.instances.unwrap_or_default();
    instances.retain(|instance| !is_in_warm_pool(instance));
    let is_outdated = |instance: &&sdk::Instance| {
        instance.launch_template().and_then(|template| template.version()) != current_version.as_deref()
    };
    let mut outdated_ids: Vec<_> =
        instances.iter().filter(is_outdated).filter_map(|instance| instance.instance_id.clone()).collect();
    outdated_ids.sort();
    let format_provider_id =
        |instance: sdk::Instance| Some(format!("aws:///{}/{}", instance.availability_zone?, instance.instance_id?));
    let mut provider_ids: Vec<_> = instances.into_iter().filter_map(format_provider_id).collect();
    provider_ids.sort();
    let tags =
        group.tags.into_iter().flatten().filter_map(|tag| Some((tag.key?, tag.value.unwrap_or_default()))).collect();
    let converted =
        AutoScalingGroup { desired: group.desired_capacity.unwrap_or_default(), provider_ids, outdated_ids, tags };
    (group.auto_scaling_group_name.unwrap_or_default(), converted)
}

fn is_in_warm_pool(instance: &sdk::Instance) -> bool {
    instance.lifecycle_state().is_some_and(|state| state.as_str().starts_with("Warmed:"))
}
