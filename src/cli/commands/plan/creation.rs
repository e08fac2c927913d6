//! The settings of a node group that a plan creates.

use crate::{
    api::{binding::LaunchTemplateField, names},
    cli::dry_run::DryRun,
    model::{
        desired::{ByoVersion, DesiredNodegroup, DesiredTemplate},
        launch_template::LaunchTemplateData,
        mutation::{CreateNodegroupRequest, FieldChange},
    },
    util::{json, text::join_items},
};
use serde::Serialize;
use strum::VariantArray;

/// `None` if the pool waits for something, so that the planner has not built the request yet.
pub fn list_initial_values(dry_run: &DryRun) -> Option<Vec<FieldChange>> {
    let (request, desired) = (dry_run.report.new_nodegroup.as_deref()?, dry_run.desired.as_deref()?);
    let location = dry_run.location.as_ref()?;
    let (config, settings) = (&request.shape, &request.settings);
    let template = dry_run.report.template_data.as_deref();
    let template_instance_type = template.and_then(|template| template.instance_type.as_ref());
    let instance_types: Vec<_> = config.instance_types.iter().chain(template_instance_type).collect();
    let mut values = vec![
        to_initial("nodegroup", format!("{}/{}", location.cluster, location.nodegroup)),
        to_initial("region", &location.region),
        to_initial("version", request.version),
        to_initial("amiType", request.ami_type),
        to_initial("releaseVersion", &request.release),
        to_initial("ami", template.and_then(|template| template.image_id.as_ref())),
        to_initial("instanceTypes", instance_types),
        to_initial("capacityType", config.capacity_type),
        to_initial("diskSize", config.disk_size),
        to_initial("subnets", &config.subnets),
        to_initial("remoteAccess", &config.ssh),
        to_initial("role", find_existing_role(dry_run, request, desired)),
        to_initial("minSize", settings.sizes.min),
        to_initial("maxSize", settings.sizes.max),
        to_initial(FieldChange::DESIRED_SIZE, settings.sizes.desired),
        to_initial("labels", &settings.labels),
        to_initial("taints", join_items(&settings.taints, " ")),
        to_initial("tags", &desired.tags),
        to_initial("warmPoolConfig", settings.warm_pool),
        to_initial("updateConfig", settings.update),
        to_initial("nodeRepairConfig", (settings.repair.enabled == Some(true)).then_some(&settings.repair)),
    ];
    values.extend(desired.hooks.iter().map(|hook| to_initial(&format!("lifecycleHooks[{}]", hook.name), hook)));
    if let DesiredTemplate::Byo { id, version } = &desired.template {
        let pinned = if let ByoVersion::Pinned(number) = version { Some(*number) } else { None };
        let selected = request.template.as_ref().map(|template| template.version);
        values.extend([to_initial("launchTemplate.id", id), to_initial("launchTemplate.version", selected.or(pinned))]);
    }
    values.extend(template.into_iter().flat_map(list_template_values));
    values.retain(|change| !json::is_blank(&change.to));
    Some(values)
}

fn to_initial(field: &str, value: impl Serialize) -> FieldChange {
    FieldChange::new(field, (), value)
}

/// `None` for a role that the plan creates, which is a change of its own.
fn find_existing_role<'a>(
    dry_run: &DryRun,
    request: &'a CreateNodegroupRequest,
    desired: &'a DesiredNodegroup,
) -> Option<&'a str> {
    if dry_run.report.in_place_changes.iter().any(|change| change.field.as_str() == "role") {
        return None;
    }
    let requested = request.shape.role_arn.rsplit_once('/').map(|(_, name)| name);
    requested.or(desired.role.name.as_deref()).or(Some(names::DEFAULT_NODE_ROLE))
}

/// The AMI and the instance type are listed with the node group's own settings.
fn list_template_values(template: &LaunchTemplateData) -> Vec<FieldChange> {
    let unset = LaunchTemplateData::default();
    let is_listed = |field: &&LaunchTemplateField| {
        !matches!(field, LaunchTemplateField::Ami | LaunchTemplateField::InstanceType)
            && template.field_to_json(**field) != unset.field_to_json(**field)
    };
    let fields = LaunchTemplateField::VARIANTS.iter().filter(is_listed);
    let fields = fields.map(|field| to_initial(&format!("launchTemplate.{field}"), template.field_to_json(*field)));
    let settings = template.unmanaged_settings.iter();
    let settings = settings.map(|(setting, value)| to_initial(&format!("launchTemplate.{setting}"), value));
    fields.chain(settings).collect()
}
