//! EKS calls.

use super::{collect_pages, ignore_not_found, non_empty_list, non_empty_text, parse_sdk_enum, session::Calls};
use crate::{
    api::{
        pool::{RepairConfig, RepairOverride, UpdateConfig},
        status::{Issue, UpdateState},
        warm_pool::WarmPoolConfig,
    },
    model::{
        Tags,
        account::{AwsError, EksCluster},
        mutation::{ConfigUpdateRequest, CreateNodegroupRequest, MutationResponse, VersionUpdateRequest},
        nodegroup::{
            Effect, EksUpdate, ImmutableConfig, MutableConfig, Nodegroup, NodegroupState, ScalingConfig, SshAccess,
            Taint, TemplateVersionId,
        },
        observed::NodegroupId,
    },
};
use aws_sdk_eks::{primitives::DateTime, types as sdk};
use jiff::Timestamp;

impl Calls<'_> {
    pub async fn describe_cluster(&self, name: &str) -> Result<Option<EksCluster>, AwsError> {
        let response = ignore_not_found(
            self.send("eks", "DescribeCluster", self.session.eks.describe_cluster().name(name).send()).await,
        )?;
        Ok(response.and_then(|response| response.cluster).map(|cluster| {
            let vpc = cluster.resources_vpc_config.unwrap_or_else(|| sdk::VpcConfigResponse::builder().build());
            let network = cluster.kubernetes_network_config;
            EksCluster {
                name: name.to_owned(),
                state: cluster.status.map(|status| status.to_string()).unwrap_or_default(),
                version: cluster.version.and_then(|version| version.parse().ok()),
                endpoint: non_empty_text(cluster.endpoint),
                certificate_authority: cluster
                    .certificate_authority
                    .and_then(|authority| non_empty_text(authority.data)),
                service_cidr: network.and_then(|network| {
                    non_empty_text(network.service_ipv6_cidr).or(non_empty_text(network.service_ipv4_cidr))
                }),
                vpc: vpc.vpc_id.unwrap_or_default(),
                subnets: vpc.subnet_ids.unwrap_or_default(),
                security_group: non_empty_text(vpc.cluster_security_group_id),
            }
        }))
    }

    pub async fn describe_nodegroup(&self, id: &NodegroupId) -> Result<Option<Nodegroup>, AwsError> {
        let request = self.session.eks.describe_nodegroup().cluster_name(&id.cluster).nodegroup_name(&id.name);
        Ok(ignore_not_found(self.send("eks", "DescribeNodegroup", request.send()).await)?
            .and_then(|response| response.nodegroup)
            .map(read_nodegroup))
    }

    pub async fn list_clusters(&self) -> Result<Vec<String>, AwsError> {
        let names = collect_pages(|token| async move {
            let request = self.session.eks.list_clusters().set_next_token(token);
            self.send("eks", "ListClusters", request.send()).await.map(|page| (page.clusters, page.next_token))
        });
        names.await
    }

    pub async fn list_nodegroups(&self, cluster: &str) -> Result<Vec<String>, AwsError> {
        let names = collect_pages(|token| async move {
            let request = self.session.eks.list_nodegroups().cluster_name(cluster).set_next_token(token);
            self.send("eks", "ListNodegroups", request.send()).await.map(|page| (page.nodegroups, page.next_token))
        });
        Ok(ignore_not_found(names.await)?.unwrap_or_default())
    }

    pub async fn describe_update(&self, group: &NodegroupId, id: &str) -> Result<Option<EksUpdate>, AwsError> {
        let request = self.session.eks.describe_update().name(&group.cluster).nodegroup_name(&group.name).update_id(id);
        Ok(ignore_not_found(self.send("eks", "DescribeUpdate", request.send()).await)?
            .and_then(|response| response.update)
            .map(read_update))
    }

    pub async fn list_updates(&self, group: &NodegroupId) -> Result<Vec<String>, AwsError> {
        let ids = collect_pages(|token| async move {
            let request =
                self.session.eks.list_updates().name(&group.cluster).nodegroup_name(&group.name).set_next_token(token);
            self.send("eks", "ListUpdates", request.send()).await.map(|page| (page.update_ids, page.next_token))
        });
        Ok(ignore_not_found(ids.await)?.unwrap_or_default())
    }

    pub async fn create_nodegroup(
        &self,
        id: &NodegroupId,
        desired: &CreateNodegroupRequest,
        token: &str,
    ) -> Result<MutationResponse, AwsError> {
        let (immutable, settings, sizes) = (&desired.shape, &desired.settings, desired.settings.sizes);
        let ssh = immutable.ssh.as_ref().map(|ssh| {
            sdk::RemoteAccessConfig::builder()
                .ec2_ssh_key(&ssh.key)
                .set_source_security_groups(non_empty_list(ssh.sources.clone()))
                .build()
        });
        let request = (self.session.eks.create_nodegroup())
            .cluster_name(&id.cluster)
            .nodegroup_name(&id.name)
            .client_request_token(token)
            .set_launch_template(desired.template.as_ref().map(to_sdk_template))
            .set_ami_type(desired.ami_type.map(|ami_type| ami_type.to_string().as_str().into()))
            .set_version(desired.version.map(Into::into))
            .set_release_version(desired.release.clone())
            .set_subnets(non_empty_list(immutable.subnets.clone()))
            .node_role(&immutable.role_arn)
            .set_instance_types(non_empty_list(immutable.instance_types.clone()))
            .capacity_type(immutable.capacity_type.to_string().as_str().into())
            .set_disk_size(immutable.disk_size)
            .set_remote_access(ssh)
            .set_scaling_config(to_sdk_scaling(Some(sizes.min), Some(sizes.max), Some(sizes.desired)))
            .set_labels(non_empty_list(settings.labels.clone()).map(FromIterator::from_iter))
            .set_taints(non_empty_list(settings.taints.iter().map(to_sdk_taint)))
            .update_config(to_sdk_update_config(&settings.update))
            .node_repair_config(to_sdk_repair_config(&settings.repair))
            .set_warm_pool_config(settings.warm_pool.map(to_sdk_warm_pool))
            .set_tags(Some(desired.tags.clone().into_iter().collect()));
        let response = self.send("eks", "CreateNodegroup", request.send()).await?;
        Ok(MutationResponse::Nodegroup(Box::new(response.nodegroup.map(read_nodegroup).unwrap_or_default())))
    }

    pub async fn update_nodegroup_version(
        &self,
        id: &NodegroupId,
        update: &VersionUpdateRequest,
        token: &str,
    ) -> Result<MutationResponse, AwsError> {
        let request = (self.session.eks.update_nodegroup_version())
            .cluster_name(&id.cluster)
            .nodegroup_name(&id.name)
            .client_request_token(token)
            .set_launch_template(update.template.as_ref().map(to_sdk_template))
            .set_version(update.version.map(Into::into))
            .set_release_version(update.release.clone())
            .set_force(update.force.then_some(true));
        let response = self.send("eks", "UpdateNodegroupVersion", request.send()).await?;
        Ok(MutationResponse::Update(response.update.map(read_update).unwrap_or_default()))
    }

    pub async fn update_nodegroup_config(
        &self,
        id: &NodegroupId,
        change: &ConfigUpdateRequest,
        token: &str,
    ) -> Result<MutationResponse, AwsError> {
        let labels = sdk::UpdateLabelsPayload::builder()
            .set_add_or_update_labels(non_empty_list(change.set_labels.clone()).map(FromIterator::from_iter))
            .set_remove_labels(non_empty_list(change.remove_labels.clone()))
            .build();
        let taints = sdk::UpdateTaintsPayload::builder()
            .set_add_or_update_taints(non_empty_list(change.set_taints.iter().map(to_sdk_taint)))
            .set_remove_taints(non_empty_list(change.remove_taints.iter().map(to_sdk_taint)))
            .build();
        let has_label_changes = !change.set_labels.is_empty() || !change.remove_labels.is_empty();
        let has_taint_changes = !change.set_taints.is_empty() || !change.remove_taints.is_empty();
        let request = (self.session.eks.update_nodegroup_config())
            .cluster_name(&id.cluster)
            .nodegroup_name(&id.name)
            .client_request_token(token)
            .set_scaling_config(to_sdk_scaling(change.min, change.max, change.desired))
            .set_labels(has_label_changes.then_some(labels))
            .set_taints(has_taint_changes.then_some(taints))
            .set_update_config(change.update.as_ref().map(to_sdk_update_config))
            .set_warm_pool_config(change.warm_pool.map(to_sdk_warm_pool))
            .set_node_repair_config(change.repair.as_ref().map(to_sdk_repair_config));
        let response = self.send("eks", "UpdateNodegroupConfig", request.send()).await?;
        Ok(MutationResponse::Update(response.update.map(read_update).unwrap_or_default()))
    }

    pub async fn delete_nodegroup(&self, id: &NodegroupId) -> Result<MutationResponse, AwsError> {
        let request = self.session.eks.delete_nodegroup().cluster_name(&id.cluster).nodegroup_name(&id.name);
        self.send("eks", "DeleteNodegroup", request.send()).await.map(|_| MutationResponse::Done)
    }

    pub async fn tag_nodegroup(&self, arn: &str, tags: &Tags) -> Result<MutationResponse, AwsError> {
        let request =
            self.session.eks.tag_resource().resource_arn(arn).set_tags(Some(tags.clone().into_iter().collect()));
        self.send("eks", "TagResource", request.send()).await.map(|_| MutationResponse::Done)
    }

    pub async fn untag_nodegroup(&self, arn: &str, keys: &[String]) -> Result<MutationResponse, AwsError> {
        let request = self.session.eks.untag_resource().resource_arn(arn).set_tag_keys(Some(keys.to_vec()));
        self.send("eks", "UntagResource", request.send()).await.map(|_| MutationResponse::Done)
    }
}

/// EKS rejects an ID together with a name (LT-1), and resolves a version alias only once (LT-3).
fn to_sdk_template(version: &TemplateVersionId) -> sdk::LaunchTemplateSpecification {
    sdk::LaunchTemplateSpecification::builder().id(&version.id).version(version.version.to_string()).build()
}

fn to_sdk_scaling(min: Option<i32>, max: Option<i32>, desired: Option<i32>) -> Option<sdk::NodegroupScalingConfig> {
    if (min, max, desired) == (None, None, None) {
        return None;
    }
    Some(sdk::NodegroupScalingConfig::builder().set_min_size(min).set_max_size(max).set_desired_size(desired).build())
}

const EFFECTS: [(Effect, sdk::TaintEffect); 3] = [
    (Effect::NoSchedule, sdk::TaintEffect::NoSchedule),
    (Effect::NoExecute, sdk::TaintEffect::NoExecute),
    (Effect::PreferNoSchedule, sdk::TaintEffect::PreferNoSchedule),
];

fn to_sdk_taint(taint: &Taint) -> sdk::Taint {
    let effect = EFFECTS.into_iter().find(|(effect, _)| *effect == taint.effect).map(|(_, sdk_effect)| sdk_effect);
    sdk::Taint::builder()
        .key(&taint.key)
        .set_value(non_empty_text(Some(taint.value.clone())))
        .set_effect(effect)
        .build()
}

fn read_taint(taint: sdk::Taint) -> Option<Taint> {
    let (effect, _) = EFFECTS.into_iter().find(|(_, sdk_effect)| Some(sdk_effect) == taint.effect.as_ref())?;
    Some(Taint { key: taint.key?, effect, value: taint.value.unwrap_or_default() })
}

fn to_sdk_update_config(config: &UpdateConfig) -> sdk::NodegroupUpdateConfig {
    sdk::NodegroupUpdateConfig::builder()
        .set_max_unavailable(config.max_unavailable)
        .set_max_unavailable_percentage(config.max_unavailable_percentage)
        .set_update_strategy(config.update_strategy.map(|strategy| strategy.to_string().as_str().into()))
        .build()
}

fn to_sdk_repair_config(config: &RepairConfig) -> sdk::NodeRepairConfig {
    let overrides = config.node_repair_config_overrides.iter().map(|entry| {
        sdk::NodeRepairConfigOverrides::builder()
            .node_monitoring_condition(&entry.node_monitoring_condition)
            .node_unhealthy_reason(&entry.node_unhealthy_reason)
            .min_repair_wait_time_mins(entry.min_repair_wait_time_mins)
            .repair_action(entry.repair_action.to_string().as_str().into())
            .build()
    });
    sdk::NodeRepairConfig::builder()
        .set_enabled(config.enabled)
        .set_max_unhealthy_node_threshold_count(config.max_unhealthy_node_threshold_count)
        .set_max_unhealthy_node_threshold_percentage(config.max_unhealthy_node_threshold_percentage)
        .set_max_parallel_nodes_repaired_count(config.max_parallel_nodes_repaired_count)
        .set_max_parallel_nodes_repaired_percentage(config.max_parallel_nodes_repaired_percentage)
        .set_node_repair_config_overrides(non_empty_list(overrides))
        .build()
}

fn read_repair_config(config: sdk::NodeRepairConfig) -> RepairConfig {
    let overrides = config.node_repair_config_overrides.into_iter().flatten().filter_map(|entry| {
        Some(RepairOverride {
            node_monitoring_condition: entry.node_monitoring_condition?,
            node_unhealthy_reason: entry.node_unhealthy_reason?,
            min_repair_wait_time_mins: entry.min_repair_wait_time_mins?,
            repair_action: entry.repair_action?.as_str().parse().ok()?,
        })
    });
    RepairConfig {
        enabled: config.enabled,
        max_unhealthy_node_threshold_count: config.max_unhealthy_node_threshold_count,
        max_unhealthy_node_threshold_percentage: config.max_unhealthy_node_threshold_percentage,
        max_parallel_nodes_repaired_count: config.max_parallel_nodes_repaired_count,
        max_parallel_nodes_repaired_percentage: config.max_parallel_nodes_repaired_percentage,
        node_repair_config_overrides: overrides.collect(),
    }
}

fn to_sdk_warm_pool(config: WarmPoolConfig) -> sdk::WarmPoolConfig {
    sdk::WarmPoolConfig::builder()
        .enabled(config.enabled)
        .set_min_size(config.min_size)
        .set_max_group_prepared_capacity(config.max_group_prepared_capacity)
        .set_pool_state(config.pool_state.map(|state| state.to_string().as_str().into()))
        .set_reuse_on_scale_in(config.reuse_on_scale_in)
        .build()
}

fn read_warm_pool(config: sdk::WarmPoolConfig) -> WarmPoolConfig {
    WarmPoolConfig {
        enabled: config.enabled == Some(true),
        min_size: config.min_size,
        max_group_prepared_capacity: config.max_group_prepared_capacity,
        pool_state: parse_sdk_enum(config.pool_state),
        reuse_on_scale_in: config.reuse_on_scale_in,
    }
}

fn read_timestamp(time: Option<DateTime>) -> Option<Timestamp> {
    Timestamp::from_millisecond(time?.to_millis().ok()?).ok()
}

fn build_issue(code: Option<impl AsRef<str>>, message: Option<String>, resource_ids: Option<Vec<String>>) -> Issue {
    let mut resource_ids = resource_ids.unwrap_or_default();
    resource_ids.sort();
    Issue {
        code: code.map(|code| code.as_ref().to_owned()).unwrap_or_default(),
        message: message.unwrap_or_default(),
        resource_ids,
    }
}

/// Any field may be missing, especially if the node group's creation failed.
fn read_nodegroup(group: sdk::Nodegroup) -> Nodegroup {
    let issues = group.health.and_then(|health| health.issues).into_iter().flatten();
    let mut issues: Vec<_> = issues.map(|issue| build_issue(issue.code, issue.message, issue.resource_ids)).collect();
    issues.sort();
    let sizes = group.scaling_config.map(|scaling| ScalingConfig {
        min: scaling.min_size.unwrap_or_default(),
        max: scaling.max_size.unwrap_or_default(),
        desired: scaling.desired_size.unwrap_or_default(),
    });
    let update = group.update_config.map(|config| UpdateConfig {
        max_unavailable: config.max_unavailable,
        max_unavailable_percentage: config.max_unavailable_percentage,
        update_strategy: parse_sdk_enum(config.update_strategy),
    });
    let ssh = group.remote_access.and_then(|access| {
        Some(SshAccess {
            key: access.ec2_ssh_key?,
            sources: access.source_security_groups.into_iter().flatten().collect(),
        })
    });
    let auto_scaling_groups = group.resources.and_then(|resources| resources.auto_scaling_groups).into_iter().flatten();
    let template = group
        .launch_template
        .and_then(|template| Some(TemplateVersionId { id: template.id?, version: template.version?.parse().ok()? }));
    Nodegroup {
        name: group.nodegroup_name.unwrap_or_default(),
        arn: group.nodegroup_arn.unwrap_or_default(),
        state: parse_sdk_enum(group.status).unwrap_or_else(|| NodegroupState::Other("UNKNOWN".into())),
        version: group.version.and_then(|version| version.parse().ok()),
        release: non_empty_text(group.release_version),
        ami_type: group.ami_type.map(|ami_type| ami_type.as_str().to_owned()),
        template,
        immutable_config: ImmutableConfig {
            subnets: group.subnets.into_iter().flatten().collect(),
            role_arn: group.node_role.unwrap_or_default(),
            instance_types: group.instance_types.unwrap_or_default(),
            capacity_type: parse_sdk_enum(group.capacity_type).unwrap_or_default(),
            disk_size: group.disk_size,
            ssh,
        },
        settings: MutableConfig {
            sizes: sizes.unwrap_or_default(),
            labels: group.labels.into_iter().flatten().collect(),
            taints: group.taints.into_iter().flatten().filter_map(read_taint).collect(),
            update: update.unwrap_or_default().normalize(),
            repair: group.node_repair_config.map(read_repair_config).unwrap_or_default().normalize(),
            warm_pool: group.warm_pool_config.map(read_warm_pool).and_then(WarmPoolConfig::normalize),
        },
        tags: group.tags.into_iter().flatten().collect(),
        issues,
        auto_scaling_groups: auto_scaling_groups.filter_map(|scaling_group| scaling_group.name).collect(),
        created_at: read_timestamp(group.created_at),
        modified_at: read_timestamp(group.modified_at),
    }
}

fn read_update(update: sdk::Update) -> EksUpdate {
    EksUpdate {
        id: update.id.unwrap_or_default(),
        replaces_nodes: update.r#type == Some(sdk::UpdateType::VersionUpdate),
        state: parse_sdk_enum(update.status).unwrap_or(UpdateState::InProgress),
        errors: update
            .errors
            .into_iter()
            .flatten()
            .map(|error| build_issue(error.error_code, error.error_message, error.resource_ids))
            .collect(),
        created_at: read_timestamp(update.created_at),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_fields_and_unknown_enum_values_are_read() {
        assert_eq!(read_nodegroup(sdk::Nodegroup::builder().build()).state, NodegroupState::Other("UNKNOWN".into()));
        let group =
            read_nodegroup(sdk::Nodegroup::builder().status("HIBERNATING".into()).ami_type("AL2027".into()).build());
        assert_eq!((group.state.to_string().as_str(), group.ami_type.as_deref()), ("HIBERNATING", Some("AL2027")));
        assert!(!group.state.is_in_service());
    }
}
