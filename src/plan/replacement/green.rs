//! What green is created with: blue's effective values, except for what was edited.

use super::{config, pair::Member};
use crate::{
    api::{
        binding::{BoundTemplate, NodegroupRecord, ReplacementRecord, ReplacementTarget, TemplateDefaults},
        diagnostic::Reason,
        launch_template::Follow,
        pool::AmiType,
    },
    model::{
        account::InstanceCapacity,
        ami::Architecture,
        desired::{ByoVersion, DesiredNodegroup, DesiredScaling, DesiredSize, DesiredTemplate},
        launch_template::compute_user_data_digest,
        mutation::FieldChange,
        nodegroup::Nodegroup,
        observed::{PlanResult, ignore_blocked},
        workload::PredictedNodes,
    },
    plan::{
        input::PlanInput,
        launch_template::{compute_spec_inputs, image, ownership::bind_desired_template, selection},
        nodegroup::{
            config::compute_scaling,
            creation::{self, ValidatedCreation},
            immutable, network,
        },
        sub_plan::SubPlan,
    },
    userdata::Family,
    util::{json, text::join_items},
    validation::impact::SpecField,
};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

/// What EKS uses if neither the node group nor its launch template names an instance type (CR-4).
const DEFAULT_INSTANCE_TYPE: &str = "t3.medium";

/// `desired`, with blue's value for each immutable field that the spec omits or that is marked unapplied.
pub fn inherit_from_blue(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    blue: &Nodegroup,
) -> PlanResult<DesiredNodegroup> {
    let mismatches = immutable::list_requested_mismatches(input, desired, blue)?;
    let is_edited = |fields: &[SpecField]| mismatches.iter().any(|mismatch| fields.contains(&mismatch.field));
    let (mut green, config) = (desired.clone(), &blue.immutable_config);
    green.warm_pool = desired.warm_pool.or(blue.settings.warm_pool);
    if !is_edited(&[SpecField::InstanceTypes]) && !config.instance_types.is_empty() {
        // Left empty here if the spec omits them, since the new launch template may name the instance type.
        green.instance_types =
            if desired.instance_types.is_empty() { Vec::new() } else { config.instance_types.clone() };
    }
    if !is_edited(&[SpecField::CapacityType]) {
        green.capacity_type = config.capacity_type;
    }
    if !is_edited(&[SpecField::DiskSize]) && matches!(desired.template, DesiredTemplate::None) {
        green.disk_size = config.disk_size.or(desired.disk_size);
    }
    if !is_edited(&[SpecField::AmiType]) && !blue.has_custom_ami() && desired.ami_type != blue.known_ami_type() {
        green.ami_type = None;
    }
    if !is_edited(&[SpecField::AwsLaunchTemplateName, SpecField::AwsLaunchTemplate])
        && let DesiredTemplate::Managed(managed) = &mut green.template
    {
        managed.spec.name = None;
    }
    if !is_edited(&[SpecField::SubnetIds, SpecField::AvailabilityZones]) {
        green.network.subnet_ids = config.subnets.clone();
        green.network.zones.clear();
    }
    if !is_edited(&[SpecField::RoleName]) {
        green.role.name = Some(blue.role_name().to_owned());
    }
    if input.is_unapplied(SpecField::AmiVersion.path(), &desired.release) {
        green.release = None;
    }
    if let DesiredTemplate::Byo { id, version: version @ ByoVersion::KeepRunning } = &mut green.template
        && !blue.runs_template(id)
    {
        *version = ByoVersion::Follow(Follow::Default);
    }
    Ok(green)
}

/// A digest of everything in `green` that its nodes are made from, and of nothing that changes in place.
pub fn compute_spec_digest(input: &PlanInput, green: &DesiredNodegroup) -> String {
    let template = match &green.template {
        DesiredTemplate::None => json!(null),
        DesiredTemplate::Byo { id, version: ByoVersion::Pinned(number) } => json!([id, number]),
        DesiredTemplate::Byo { id, version: ByoVersion::Follow(alias) } => json!([id, alias]),
        DesiredTemplate::Byo { id, version: ByoVersion::KeepRunning } => json!([id]),
        DesiredTemplate::Managed(managed) => {
            json!([
                managed.spec.name,
                compute_spec_inputs(&managed.spec, green.capacity_type, TemplateDefaults::Hardened)
            ])
        }
    };
    let secret_data = green.managed_template().and_then(|managed| managed.secret_user_data.data().ok().flatten());
    let user_data = secret_data.or(green.bootstrap.data().ok().flatten()).map(compute_user_data_digest);
    let network = &green.network;
    json::compute_digest(&json!({
        "template": template,
        "userData": user_data,
        "kubernetes": green.kubernetes,
        "release": green.release,
        "amiType": green.ami_type,
        "instanceTypes": green.instance_types.iter().collect::<BTreeSet<_>>(),
        "capacityType": green.capacity_type,
        "diskSize": green.disk_size,
        "network": (&network.subnet_ids, &network.zones, network.ssh.is_some(), &network.ssh),
        "role": green.role.name,
        "restart": input.pool.restart,
    }))
}

/// Green shares blue's managed launch template and role unless the spec names others.
pub fn build_record(input: &PlanInput, green: &DesiredNodegroup) -> NodegroupRecord {
    let binding = input.binding;
    let template = bind_desired_template(&binding.template, green);
    let shares_template = matches!(template, BoundTemplate::Managed { .. }) && template == binding.template;
    NodegroupRecord {
        template,
        versions: if shares_template { binding.versions.clone() } else { Vec::new() },
        requested: None,
        role: if binding.role == green.role.name { binding.role.clone() } else { None },
        arn: None,
    }
}

pub struct GreenCreation<'a> {
    pub desired: DesiredNodegroup,
    pub creation: ValidatedCreation<'a>,
}

impl GreenCreation<'_> {
    pub fn build_target(&self, input: &PlanInput, spec_digest: String, changes: &[FieldChange]) -> ReplacementTarget {
        let ValidatedCreation { template, .. } = &self.creation;
        let template_target = template.as_ref().map(|template| template.to_target().encode());
        let template_version = match self.desired.template {
            DesiredTemplate::Byo { .. } => template.as_ref().and_then(|template| Some(template.version()?.version)),
            _ => None,
        };
        ReplacementTarget {
            digest: json::compute_digest(&(&spec_digest, template_target, changes)),
            spec_digest,
            template_version,
            restart: input.pool.restart.clone(),
        }
    }

    fn list_instance_types(&self) -> Vec<&str> {
        let in_template = self.creation.template.as_ref().and_then(|template| template.data.instance_type.as_deref());
        list_instance_types(in_template, &self.creation.request.shape.instance_types)
    }

    pub fn apply_record(&mut self, record: &ReplacementRecord) -> PlanResult {
        let size = config::protect_green(&self.desired, record).size;
        let initial = DesiredSize::Autoscaled { initial: record.green_size };
        let desired = if matches!(size.desired, DesiredSize::Fixed(_)) { size.desired } else { initial };
        self.creation.request.settings.sizes = compute_scaling(DesiredScaling { desired, ..size }, None)?;
        Ok(())
    }
}

fn list_instance_types<'a>(in_template: Option<&'a str>, listed: &'a [String]) -> Vec<&'a str> {
    let types: Vec<_> = in_template.into_iter().chain(listed.iter().map(String::as_str)).collect();
    if types.is_empty() { vec![DEFAULT_INSTANCE_TYPE] } else { types }
}

fn list_blue_instance_types<'a>(input: &PlanInput<'a>, blue: &'a Nodegroup) -> PlanResult<Vec<&'a str>> {
    let data = match blue.template.clone() {
        Some(version) => input.observed.template_data(version)?.as_ref(),
        None => None,
    };
    let in_template = data.and_then(|data| data.instance_type.as_deref());
    Ok(list_instance_types(in_template, &blue.immutable_config.instance_types))
}

/// Runs the checks for green's creation. `input` is the view of green, and `green` is from [`inherit_from_blue`].
pub fn validate_green<'a>(
    plan: &mut SubPlan,
    input: &PlanInput<'a>,
    mut green: DesiredNodegroup,
    blue: &Nodegroup,
    keeps_ssh_access: bool,
) -> PlanResult<GreenCreation<'a>> {
    let template = selection::select_template(&mut SubPlan::default(), input, &green, None)?;
    let has_instance_type = template.is_some_and(|template| template.data.instance_type.is_some());
    if green.instance_types.is_empty() && !has_instance_type {
        green.instance_types = list_blue_instance_types(input, blue)?.into_iter().map(str::to_owned).collect();
    }
    let mut creation = creation::validate_creation(plan, input, &green)?;
    if keeps_ssh_access && creation.template.is_none() {
        creation.request.shape.ssh.clone_from(&blue.immutable_config.ssh);
    }
    // CR-3: a new node group starts at its cluster's version.
    if let (Some(version), Some(current)) = (creation.request.version, blue.version)
        && version != current
        && green.kubernetes != Some(version)
    {
        let message = format!(
            "EKS would create the new node group at Kubernetes {version}, and node group {} runs {current}: set the pool's version to {version} to upgrade it with the replacement",
            blue.name
        );
        return Err(Reason::VersionInvalid.with_message(message).into());
    }
    Ok(GreenCreation { desired: green, creation })
}

fn read_capacities<'a>(input: &PlanInput<'a>, instance_types: &[&str]) -> PlanResult<Vec<&'a InstanceCapacity>> {
    let mut capacities = Vec::new();
    for name in instance_types {
        capacities.extend(input.observed.instance_capacity((*name).to_owned())?);
    }
    Ok(capacities)
}

/// The spec's size if that is fixed. Otherwise enough nodes for blue's CPU, memory and GPUs, within the size limits.
pub fn compute_green_size(input: &PlanInput, green: &GreenCreation, blue: &Nodegroup) -> PlanResult<i32> {
    let size = green.desired.size;
    if let DesiredSize::Fixed(size) = size.desired {
        return Ok(size);
    }
    let blue_size = i64::from(blue.settings.sizes.desired);
    let (blue_types, green_types) = (list_blue_instance_types(input, blue)?, green.list_instance_types());
    let mut node_count = blue_size;
    if blue_types != green_types {
        let (from, to) = (read_capacities(input, &blue_types)?, read_capacities(input, &green_types)?);
        let resources: [fn(&InstanceCapacity) -> i64; 3] =
            [|capacity| capacity.vcpu_count, |capacity| capacity.memory_mib, |capacity| capacity.gpu_count];
        let compute_count = |resource: fn(&InstanceCapacity) -> i64| {
            let needed = from.iter().map(|capacity| resource(capacity)).max()? * blue_size;
            let per_node = to.iter().map(|capacity| resource(capacity)).min().filter(|amount| *amount > 0)?;
            Some((needed + per_node - 1) / per_node)
        };
        node_count = resources.into_iter().filter_map(compute_count).max().unwrap_or(blue_size);
    }
    let max_size = size.max.unwrap_or(i32::MAX);
    Ok(i32::try_from(node_count).unwrap_or(max_size).max(size.min.unwrap_or(0)).min(max_size))
}

/// Blue and green need addresses at the same time. Each node takes at least one.
pub fn check_free_addresses(input: &PlanInput, green: &GreenCreation, green_size: i32) -> PlanResult {
    let ids = &green.creation.request.shape.subnets;
    let subnets = network::list_vpc_subnets(input)?.iter().filter(|subnet| ids.contains(&subnet.id));
    let free_count: Option<i32> = subnets.map(|subnet| subnet.available_address_count).sum();
    match free_count {
        Some(free_count) if free_count < green_size => {
            let message = format!(
                "the new node group needs at least {green_size} addresses, and subnets {} have {free_count} free",
                join_items(ids, ", ")
            );
            Err(Reason::NetworkInvalid.with_message(message).into())
        }
        _ => Ok(()),
    }
}

/// What green's Nodes will look like. `input` is the view of green.
pub fn predict_nodes(
    input: &PlanInput,
    green: &GreenCreation,
    blue: &Member,
    count: i32,
) -> PlanResult<PredictedNodes> {
    let request = &green.creation.request;
    let instance_types = green.list_instance_types();
    let architecture = match image::find_architecture(input, &green.desired, instance_types.first().copied())? {
        Architecture::X86 => "amd64",
        Architecture::Arm => "arm64",
    };
    let subnets = network::list_vpc_subnets(input)?.iter().filter(|subnet| request.shape.subnets.contains(&subnet.id));
    let mut labels: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    let mut set_label = |keys: &[&str], values: Vec<String>| {
        labels.extend(keys.iter().map(|key| ((*key).to_owned(), values.iter().cloned().collect())));
    };
    for (key, value) in &request.settings.labels {
        set_label(&[key], vec![value.clone()]);
    }
    set_label(&["eks.amazonaws.com/nodegroup"], vec![input.nodegroup_id().name]);
    set_label(&["eks.amazonaws.com/capacityType"], vec![request.shape.capacity_type.to_string()]);
    set_label(&["kubernetes.io/arch", "beta.kubernetes.io/arch"], vec![architecture.to_owned()]);
    let type_names = instance_types.iter().map(|name| (*name).to_owned()).collect();
    set_label(&["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"], type_names);
    let zone_keys =
        ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone", "topology.ebs.csi.aws.com/zone"];
    set_label(&zone_keys, subnets.map(|subnet| subnet.zone.clone()).collect());
    if let Some(family) = request.ami_type.and_then(AmiType::family) {
        set_label(&["kubernetes.io/os"], vec![if family == Family::Windows { "windows" } else { "linux" }.to_owned()]);
    }
    let blue_keys = blue.nodegroup.iter().flat_map(|blue| blue.settings.labels.keys());
    let capacities = ignore_blocked(read_capacities(input, &instance_types))?.unwrap_or_default();
    // An unknown capacity must not reject a pod.
    let find_max = |resource: fn(&InstanceCapacity) -> i64| {
        capacities.iter().map(|capacity| resource(capacity)).max().unwrap_or(i64::from(i32::MAX))
    };
    Ok(PredictedNodes {
        count,
        removed_label_keys: blue_keys.filter(|key| !labels.contains_key(*key)).cloned().collect(),
        labels,
        taints: request.settings.taints.clone(),
        cpu_millis: find_max(|capacity| capacity.vcpu_count * 1000),
        memory_mib: find_max(|capacity| capacity.memory_mib),
        gpu_count: find_max(|capacity| capacity.gpu_count),
    })
}
