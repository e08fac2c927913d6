//! Converts the node groups of an EKS cluster. Each pool matches its node group, so applying it changes only tags.

use super::{ImportedPool, SkipReason, tags::select_additional_tags};
use crate::{
    api::{
        launch_template::LaunchTemplateSpec,
        names,
        pool::{self, AmiType, PoolSpec, RemoteAccess, RepairConfig, Scaling, TaintEffect},
    },
    aws::AccountClient,
    cli::aws_session::{AwsArgs, MAX_CONCURRENT_TASKS, fetch_observed},
    model::{
        Tags,
        nodegroup::{Effect, Nodegroup, NodegroupState, Taint, TemplateVersionId},
        observed::NodegroupId,
    },
    util::json,
};
use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use std::collections::HashMap;

const NAME_HASH_LENGTH: usize = 6;

/// Imports the node groups named in `selected`, or all of them if it is empty.
pub async fn import_nodegroups(
    cluster: &str,
    selected: &[String],
    args: &AwsArgs,
) -> anyhow::Result<Vec<ImportedPool>> {
    let aws = args.open_session().await;
    let region = aws.default_region.as_deref().context("no AWS region is configured: set --region")?;
    let client = aws.get_client(region).await;
    let eks_cluster = fetch_observed(&client, |observed| observed.cluster(cluster.to_owned())).await?;
    ensure!(eks_cluster.is_some(), "EKS cluster {cluster} was not found in {region}");
    let mut nodegroups = fetch_observed(&client, |observed| observed.nodegroup_names(cluster.to_owned())).await?;
    if let Some(missing) = selected.iter().find(|name| !nodegroups.contains(name)) {
        bail!("node group {missing} was not found in cluster {cluster}");
    }
    ensure!(!nodegroups.is_empty(), "cluster {cluster} has no managed node group");
    nodegroups.sort();
    // Names are derived from all node groups, so that they do not depend on the selection.
    let mut names: Vec<_> = derive_pool_names(cluster, &nodegroups).into_iter().zip(nodegroups).collect();
    names.retain(|(_, nodegroup)| selected.is_empty() || selected.contains(nodegroup));
    let imports = stream::iter(names).map(async |(name, nodegroup)| {
        let source = format!("node group {nodegroup}");
        let id = NodegroupId { cluster: cluster.to_owned(), name: nodegroup };
        let mut warnings = Vec::new();
        let spec = convert_nodegroup(&client, &id, &mut warnings).await.context(source.clone())?;
        let spec = spec.map(|spec| PoolSpec { region: Some(region.to_owned()), ..spec });
        Ok(ImportedPool { source, name, namespace: None, spec, warnings })
    });
    imports.buffered(MAX_CONCURRENT_TASKS).try_collect().await
}

/// EKS distinguishes `Web` from `web` and `a_b` from `a-b`. Kubernetes names cannot, so colliding names get a hash.
fn derive_pool_names(cluster: &str, nodegroups: &[String]) -> Vec<String> {
    let normalize_name = |nodegroup: &str| {
        format!("{cluster}-{nodegroup}").to_lowercase().replace('_', "-").trim_matches('-').to_owned()
    };
    let mut name_counts = HashMap::<_, usize>::new();
    for nodegroup in nodegroups {
        *name_counts.entry(normalize_name(nodegroup)).or_default() += 1;
    }
    let derive_name = |nodegroup: &String| {
        let name = normalize_name(nodegroup);
        if name_counts.get(&name) == Some(&1) {
            return name;
        }
        format!("{name}-{}", &json::compute_digest(nodegroup)[..NAME_HASH_LENGTH])
    };
    nodegroups.iter().map(derive_name).collect()
}

async fn convert_nodegroup(
    client: &AccountClient,
    id: &NodegroupId,
    warnings: &mut Vec<String>,
) -> anyhow::Result<Result<PoolSpec, SkipReason>> {
    let Some(nodegroup) = fetch_observed(client, |observed| observed.nodegroup(id.clone())).await? else {
        return Ok(Err("it was deleted during the import".into()));
    };
    // During a rollout, EKS reports the old version and temporarily increased sizes.
    if !matches!(nodegroup.state, NodegroupState::Active | NodegroupState::Degraded) {
        return Ok(Err(format!("its state is {}: import it when it is ACTIVE", nodegroup.state)));
    }
    if let Some(owner) = nodegroup.owner() {
        warnings.push(format!("it is tagged as owned by pool {owner}, and cannot be adopted while that pool exists"));
    }
    if let Some(management_cluster) = nodegroup.tags.get(names::MANAGEMENT_CLUSTER_TAG) {
        warnings.push(format!(
            "it is tagged as owned by management cluster {management_cluster}: in any other cluster, run `ekspool \
             takeover` after applying the pool"
        ));
    }
    let mut spec = build_base_spec(&id.cluster, &nodegroup);
    if let Some(version) = &nodegroup.template
        && let Err(reason) = set_launch_template(client, version, &mut spec).await?
    {
        return Ok(Err(reason));
    }
    let group_tags = read_auto_scaling_group_tags(client, &nodegroup).await?;
    spec.additional_tags = select_additional_tags(&id.cluster, &nodegroup.tags, &group_tags, warnings);
    Ok(Ok(spec))
}

/// Omits the desired size, which an autoscaler may control, and the AMI release, which would pin the AMI.
fn build_base_spec(cluster: &str, nodegroup: &Nodegroup) -> PoolSpec {
    let (config, settings) = (&nodegroup.immutable_config, &nodegroup.settings);
    let remote_access = config.ssh.as_ref().map(|ssh| RemoteAccess {
        ssh_key_name: Some(ssh.key.clone()),
        source_security_groups: ssh.sources.iter().cloned().collect(),
        public: ssh.sources.is_empty().then_some(true),
    });
    let scaling =
        Scaling { min_size: Some(settings.sizes.min), max_size: Some(settings.sizes.max), ..Scaling::default() };
    let has_default_repair_config = settings.repair == RepairConfig::default().normalize();
    PoolSpec {
        eks_cluster_name: Some(cluster.to_owned()),
        eks_nodegroup_name: Some(nodegroup.name.clone()),
        version: if nodegroup.has_custom_ami() { None } else { nodegroup.version.map(Into::into) },
        ami_type: nodegroup.known_ami_type().filter(|ami_type| *ami_type != AmiType::Custom),
        instance_types: config.instance_types.clone(),
        capacity_type: Some(config.capacity_type),
        disk_size: config.disk_size,
        scaling: Some(scaling),
        subnet_ids: config.subnets.iter().cloned().collect(),
        remote_access,
        labels: settings.labels.clone(),
        taints: settings.taints.iter().map(convert_taint).collect(),
        update_config: Some(settings.update),
        node_repair_config: if has_default_repair_config { None } else { Some(settings.repair.clone()) },
        warm_pool_config: settings.warm_pool,
        role_name: Some(nodegroup.role_name().to_owned()),
        ..PoolSpec::default()
    }
}

fn convert_taint(taint: &Taint) -> pool::Taint {
    let effect = match taint.effect {
        Effect::NoSchedule => TaintEffect::NoSchedule,
        Effect::NoExecute => TaintEffect::NoExecute,
        Effect::PreferNoSchedule => TaintEffect::PreferNoSchedule,
    };
    pool::Taint { key: taint.key.clone(), value: taint.value.clone(), effect }
}

/// References the node group's launch template by ID, and clears the fields that the template provides.
async fn set_launch_template(
    client: &AccountClient,
    version: &TemplateVersionId,
    spec: &mut PoolSpec,
) -> anyhow::Result<Result<(), SkipReason>> {
    let id = &version.id;
    if let Some(template) = fetch_observed(client, |observed| observed.template(id.clone())).await?
        && template.is_managed()
    {
        let manager = template.owner().map_or("CAPA".to_owned(), |owner| format!("pool {owner}"));
        return Ok(Err(format!(
            "its launch template {id} is managed by {manager}, so spec.awsLaunchTemplate.id cannot reference it: keep \
             the existing pool, or apply that pool's manifest with adopt: true"
        )));
    }
    let Some(template_data) = fetch_observed(client, |observed| observed.template_data(version.clone())).await? else {
        return Ok(Err(format!(
            "it runs launch template {version}, which was deleted: update the node group to an existing version"
        )));
    };
    // EKS may report the template's instance type on the node group too, but rejects a request that sets both.
    if template_data.instance_type.is_some() {
        spec.instance_types.clear();
    }
    spec.disk_size = None;
    spec.remote_access = None;
    let template =
        LaunchTemplateSpec { id: Some(id.clone()), version_number: Some(version.version), ..Default::default() };
    spec.aws_launch_template = Some(Box::new(template));
    Ok(Ok(()))
}

async fn read_auto_scaling_group_tags(client: &AccountClient, nodegroup: &Nodegroup) -> anyhow::Result<Tags> {
    let mut tags = Tags::new();
    for name in &nodegroup.auto_scaling_groups {
        let group = fetch_observed(client, |observed| observed.auto_scaling_group(name.clone())).await?;
        tags.extend(group.unwrap_or_default().tags);
    }
    Ok(tags)
}
