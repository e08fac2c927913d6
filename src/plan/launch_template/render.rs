//! Renders a managed launch template's data from its spec, one field at a time.

use super::image::{self, ImageSource};
use crate::{
    api::{
        binding::{LaunchTemplateField, TemplateDefaults},
        diagnostic::Reason,
        launch_template::{
            self as spec, Filter, LaunchTemplateSpec, MarketType, MetadataOptions, ReservationPreference,
            SecurityGroupReference,
        },
        pool::{AmiType, CapacityType},
        version::KubernetesVersion,
    },
    model::{
        ami::Image,
        desired::{DesiredNodegroup, ManagedTemplate},
        launch_template::{LaunchTemplateData, Reservation, Volume, compute_user_data_digest},
        nodegroup::Nodegroup,
        observed::PlanResult,
    },
    plan::input::PlanInput,
    userdata::{self, Family, NodeRegistration, RenderBase, UserData, UserDataFragments},
    util::{
        json::{self, get_non_empty},
        text::join_items,
    },
};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use strum::VariantArray;

/// The fields that depend on the spec alone.
pub(in crate::plan) fn render_spec_fields(
    template: &LaunchTemplateSpec,
    capacity_type: CapacityType,
    defaults: TemplateDefaults,
    root_device: &str,
) -> LaunchTemplateData {
    let render_volume = |volume: &spec::Volume| {
        let key = get_non_empty(&volume.encryption_key).map(str::to_owned);
        Volume {
            size: Some(volume.size),
            r#type: get_non_empty(&volume.r#type).map(str::to_owned),
            iops: volume.iops.filter(|iops| *iops != 0),
            throughput: volume.throughput,
            encrypted: key.is_some() || volume.encrypted.unwrap_or(defaults == TemplateDefaults::Hardened),
            key,
        }
    };
    let root_volume = template.root_volume.iter().map(|volume| (root_device.to_owned(), render_volume(volume)));
    let other_volumes = (template.non_root_volumes.iter())
        .map(|volume| (volume.device_name.clone().unwrap_or_default(), render_volume(volume)));
    let preference =
        template.capacity_reservation_preference.filter(|preference| *preference != ReservationPreference::Unset);
    let metadata = template.instance_metadata_options;
    LaunchTemplateData {
        instance_type: get_non_empty(&template.instance_type).map(str::to_owned),
        key_name: get_non_empty(&template.ssh_key_name).map(str::to_owned),
        volumes: root_volume.chain(other_volumes).collect(),
        // Spot is set only on the node group (LT-10). A capacity block is set on both (CR-10).
        reservation: Reservation {
            id: get_non_empty(&template.capacity_reservation_id).map(str::to_owned),
            preference: preference.map(|preference| preference.to_string()),
            capacity_block: capacity_type == CapacityType::CapacityBlock
                || template.market_type == Some(MarketType::CapacityBlock),
        },
        metadata: match defaults {
            TemplateDefaults::Hardened => Some(metadata.unwrap_or_default().or(MetadataOptions::HARDENED)),
            TemplateDefaults::Inherited => metadata.map(|options| options.or(MetadataOptions::EC2_DEFAULTS)),
        },
        enclave: template.enclave_options.is_some_and(|options| options.enabled == Some(true)),
        dns: template.private_dns_name.unwrap_or_default().normalize(),
        placement: template.placement.clone(),
        network_interfaces: template.network_interfaces.iter().copied().collect(),
        ..LaunchTemplateData::default()
    }
}

/// What the spec states for each field, in a form that is equal for equivalent specs.
pub fn compute_spec_inputs(
    template: &LaunchTemplateSpec,
    capacity_type: CapacityType,
    defaults: TemplateDefaults,
) -> BTreeMap<LaunchTemplateField, Value> {
    let data = render_spec_fields(template, capacity_type, defaults, "root");
    let compute_input = |field| match field {
        LaunchTemplateField::Ami => match template.ami_id() {
            Some(id) => json!(id),
            None => json!([
                template.lookup_type(),
                get_non_empty(&template.image_lookup_format),
                get_non_empty(&template.image_lookup_org),
                get_non_empty(&template.image_lookup_base_os)
            ]),
        },
        LaunchTemplateField::SecurityGroups => json!(normalize_security_groups(template)),
        LaunchTemplateField::UserData => {
            let mut fragments = json!(template.user_data.clone().unwrap_or_default());
            fragments.sort_all_objects();
            // As text, since an empty value inside a NodeConfig is significant.
            let node_config = fragments["nodeConfig"].as_object().map(|config| json!(config).to_string());
            fragments["nodeConfig"] = json!(node_config);
            json::to_canonical_json(&fragments)
        }
        other => data.field_to_json(other),
    };
    LaunchTemplateField::VARIANTS.iter().map(|field| (*field, compute_input(*field))).collect()
}

fn normalize_security_groups(template: &LaunchTemplateSpec) -> BTreeSet<SecurityGroupReference> {
    let mut references = template.additional_security_groups.clone();
    for reference in &mut references {
        reference.id.take_if(|id| id.is_empty());
        if reference.id.is_some() {
            reference.filters.clear();
        }
        reference.filters.iter_mut().for_each(|filter| filter.values.sort());
        reference.filters.sort();
    }
    references.into_iter().collect()
}

/// The security groups that the spec and the control plane name, as CAPA would put them in a launch template.
pub(in crate::plan) fn resolve_named_security_groups(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    template: &LaunchTemplateSpec,
) -> PlanResult<BTreeSet<String>> {
    let mut groups = BTreeSet::new();
    groups.extend(desired.control_plane.iter().flat_map(|control_plane| control_plane.node_security_groups.clone()));
    for reference in normalize_security_groups(template) {
        let mut filters = match reference.id {
            Some(id) => vec![Filter { name: "group-id".into(), values: vec![id] }],
            None => reference.filters,
        };
        let description =
            join_items(filters.iter().map(|filter| format!("{}={}", filter.name, filter.values.join(","))), " ");
        filters.push(Filter { name: "vpc-id".into(), values: vec![input.require_cluster()?.vpc.clone()] });
        let found = input.observed.security_groups(filters)?;
        if found.is_empty() {
            let message = format!(
                "spec.awsLaunchTemplate.additionalSecurityGroups: no security group in the cluster's VPC matches {description}"
            );
            return Err(Reason::NetworkInvalid.with_message(message).into());
        }
        groups.extend(found.iter().cloned());
    }
    Ok(groups)
}

/// A managed launch template's spec with its AMI source resolved.
pub(super) struct TemplateRenderer<'r> {
    pub desired: &'r DesiredNodegroup,
    pub managed: &'r ManagedTemplate,
    pub source: ImageSource,
    defaults: TemplateDefaults,
}

impl<'r> TemplateRenderer<'r> {
    /// `kubernetes` is the version to look the AMI up for, if it needs a lookup.
    pub fn new(
        input: &PlanInput,
        desired: &'r DesiredNodegroup,
        managed: &'r ManagedTemplate,
        kubernetes: Option<KubernetesVersion>,
        defaults: TemplateDefaults,
    ) -> PlanResult<Self> {
        let source = image::resolve_image_source(input, desired, managed, kubernetes)?;
        Ok(Self { desired, managed, source, defaults })
    }

    /// The digest of each field's inputs. They are stored, so changing this function replaces nodes.
    pub fn compute_input_digests(&self) -> PlanResult<BTreeMap<LaunchTemplateField, String>> {
        let mut inputs = compute_spec_inputs(&self.managed.spec, self.desired.capacity_type, self.defaults);
        inputs.insert(LaunchTemplateField::Ami, json!(self.source));
        let secret_data = self.managed.secret_user_data.data()?.or(self.desired.bootstrap.data()?);
        let secret_digest = secret_data.map(compute_user_data_digest);
        inputs.entry(LaunchTemplateField::UserData).and_modify(|input| *input = json!([input, secret_digest]));
        if let Some(device) = self.get_specified_root_device() {
            inputs.entry(LaunchTemplateField::Volumes).and_modify(|input| *input = json!([input, device]));
        }
        if !self.managed.spec.network_interfaces.is_empty() {
            let field = LaunchTemplateField::SecurityGroups;
            inputs.entry(field).and_modify(|input| *input = json!([input, "networkInterfaces"]));
        }
        Ok(inputs.into_iter().map(|(field, input)| (field, json::compute_digest(&input))).collect())
    }

    /// With a custom AMI, that AMI's root device is used instead, as in CAPA.
    fn get_specified_root_device(&self) -> Option<&str> {
        match self.source {
            ImageSource::Eks => get_non_empty(&self.managed.spec.root_volume.as_ref()?.device_name),
            _ => None,
        }
    }

    /// Every field but the security groups and the user data.
    pub fn render_fields(&self, image: Option<&Image>, family: Option<Family>) -> LaunchTemplateData {
        let default_device = if family == Some(Family::Windows) { "/dev/sda1" } else { "/dev/xvda" };
        let image_device = image.and_then(|image| image.root_device.as_deref());
        let root_device = self.get_specified_root_device().or(image_device).unwrap_or(default_device);
        let data = render_spec_fields(&self.managed.spec, self.desired.capacity_type, self.defaults, root_device);
        LaunchTemplateData { image_id: image.map(|image| image.id.clone()), ..data }
    }

    pub fn find_family(
        &self,
        input: &PlanInput,
        image: Option<&Image>,
        nodegroup: Option<&Nodegroup>,
    ) -> PlanResult<Option<Family>> {
        Ok(match (image, nodegroup) {
            (Some(image), _) => image.family().or(self
                .desired
                .ami_type
                .and_then(AmiType::unless_capa_default)
                .and_then(AmiType::family)),
            (None, Some(nodegroup)) => nodegroup.known_ami_type().and_then(AmiType::family),
            (None, None) => {
                image::choose_ami_type(input, self.desired, get_non_empty(&self.managed.spec.instance_type))?.family()
            }
        })
    }

    /// LT-11: naming any security group stops EKS from adding the cluster's own, so that one is added here.
    /// It is also named for network interfaces, each of which would otherwise get the VPC's default group.
    pub fn render_security_groups(&self, input: &PlanInput) -> PlanResult<BTreeSet<String>> {
        let mut groups = resolve_named_security_groups(input, self.desired, &self.managed.spec)?;
        if !groups.is_empty() || !self.managed.spec.network_interfaces.is_empty() {
            groups.extend(input.require_cluster()?.security_group.clone());
        }
        Ok(groups)
    }

    /// Whether the user data of a custom AMI gets the cluster's details from ekspool, and not from a Secret.
    pub fn generates_bootstrap(&self) -> bool {
        self.source != ImageSource::Eks && !self.managed.secret_user_data.is_some() && !self.desired.bootstrap.is_some()
    }

    pub fn build_node_registration(&self, input: &PlanInput, image_id: Option<&String>) -> NodeRegistration {
        NodeRegistration {
            image: image_id.cloned(),
            capacity_type: Some(self.desired.capacity_type.to_string()),
            nodegroup: Some(input.nodegroup_id().name),
            taints: self.desired.taints.iter().map(ToString::to_string).collect(),
        }
    }

    pub fn render_user_data(
        &self,
        input: &PlanInput,
        image: Option<&Image>,
        family: Option<Family>,
    ) -> PlanResult<Option<UserData>> {
        if let Some(user_data) = self.managed.secret_user_data.data()? {
            return Ok(Some(user_data.clone()));
        }
        let registration = self.build_node_registration(input, image.map(|image| &image.id));
        // Not taken from the Secret, so that an AMI change is one rollout whichever of the two is written first.
        let bootstrap = self.desired.bootstrap.data()?.map(|data| userdata::rewrite_registration(data, &registration));
        let cluster_join;
        let base = match (&bootstrap, image) {
            (Some(data), _) => RenderBase::Bootstrap(data),
            (None, None) => RenderBase::EksMerges,
            (None, Some(_)) => {
                cluster_join = input.require_cluster()?.to_cluster_join()?;
                RenderBase::Join(&cluster_join, &registration)
            }
        };
        userdata::render(family, base, &UserDataFragments::from_template(&self.managed.spec)).map_err(|errors| {
            let errors = errors.into_iter().map(|error| error.with_field_prefix("spec.awsLaunchTemplate.userData"));
            Reason::UserDataInvalid.with_message(join_items(errors, "; ")).into()
        })
    }
}
