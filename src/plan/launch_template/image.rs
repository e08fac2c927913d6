//! Selects the source of the nodes' AMI. EKS selects the AMI only if it also bootstraps the node.

use crate::{
    api::{
        diagnostic::Reason,
        parents::ControlPlane,
        pool::AmiType,
        version::{KubernetesVersion, LAST_WITH_AL2},
    },
    model::{
        ami::{Accelerator, Architecture, Image, ImageSearch},
        desired::{DesiredNodegroup, ManagedTemplate},
        nodegroup::Nodegroup,
        observed::{PlanResult, ignore_blocked},
    },
    plan::input::PlanInput,
    userdata::{self, Family},
    util::json::get_non_empty,
};
use serde::Serialize;

/// CAPA's defaults for a lookup by name.
const SEARCH_OWNER: &str = "819546954734";
const SEARCH_FORMAT: &str = "capa-ami-{{.BaseOS}}-?{{.K8sVersion}}-*";
const SEARCH_BASE_OS: &str = "ubuntu-24.04";

/// Its digest is stored, and a looked-up AMI is kept while the digest is equal. Changing its JSON replaces nodes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::plan) enum ImageSource {
    /// The launch template names no AMI, so EKS picks one and adds its own bootstrap.
    Eks,
    Id(String),
    Parameter(String),
    Search(ImageSearch),
}

impl ImageSource {
    pub fn is_lookup(&self) -> bool {
        matches!(self, Self::Parameter(_) | Self::Search(_))
    }
}

pub(super) fn needs_lookup(desired: &DesiredNodegroup, managed: &ManagedTemplate) -> bool {
    let needs_image =
        managed.spec.specifies_image() || desired.bootstrap.is_some() || desired.ami_type == Some(AmiType::Custom);
    needs_image && managed.spec.ami_id().is_none()
}

/// `kubernetes` is set exactly if the AMI [`needs_lookup`].
pub(in crate::plan) fn resolve_image_source(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    managed: &ManagedTemplate,
    kubernetes: Option<KubernetesVersion>,
) -> PlanResult<ImageSource> {
    let spec = &managed.spec;
    let Some(kubernetes) = kubernetes else {
        return Ok(spec.ami_id().map_or(ImageSource::Eks, |id| ImageSource::Id(id.to_owned())));
    };
    let architecture = find_architecture(input, desired, get_non_empty(&spec.instance_type))?;
    if let Some(search) = build_image_search(desired, managed, kubernetes, architecture) {
        return Ok(ImageSource::Search(search));
    }
    let ami_type = match (spec.lookup_type(), get_specified_type(desired)) {
        (Some(lookup_type), _) => AmiType::from_lookup_type(lookup_type, architecture),
        (None, Some(specified)) => Some(specified),
        (None, None) => infer_standard_type(desired, kubernetes, architecture)?,
    };
    let Some(parameter) = ami_type.and_then(|ami_type| ami_type.format_image_parameter(kubernetes)) else {
        let message = format!(
            "spec.awsLaunchTemplate.ami: EKS has no such image for {architecture}: use AmazonLinux2023GPU or an id"
        );
        return Err(Reason::ImageInvalid.with_message(message).into());
    };
    Ok(ImageSource::Parameter(parameter))
}

fn get_specified_type(desired: &DesiredNodegroup) -> Option<AmiType> {
    desired.ami_type.and_then(AmiType::unless_capa_default).filter(|ami_type| *ami_type != AmiType::Custom)
}

/// The standard AMI type of the operating system that the bootstrap data is written for.
fn infer_standard_type(
    desired: &DesiredNodegroup,
    kubernetes: KubernetesVersion,
    architecture: Architecture,
) -> PlanResult<Option<AmiType>> {
    let inferred = desired.bootstrap.data()?.and_then(userdata::infer_family);
    let family = inferred.filter(|family| *family != Family::Al2 || kubernetes <= LAST_WITH_AL2);
    Ok(AmiType::find_standard(family.unwrap_or(Family::Al2023), architecture))
}

/// What to look up instead of `source`, if that is a standard AMI by default and the instance types have accelerators.
///
/// A pool whose `current_image` is a standard one keeps that variant. The stored digest is always that of `source`, so
/// the result never causes a rollout by itself.
pub(super) fn find_accelerated_source(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    managed: &ManagedTemplate,
    (source, kubernetes): (&ImageSource, KubernetesVersion),
    current_image: Option<&str>,
) -> PlanResult<Option<ImageSource>> {
    let is_default = managed.spec.lookup_type().is_none() && get_specified_type(desired).is_none();
    if !is_default || !matches!(source, ImageSource::Parameter(_)) {
        return Ok(None);
    }
    if let Some(id) = current_image {
        let image = ignore_blocked(input.observed.image(id.to_owned()))?.and_then(Option::as_ref);
        if image.and_then(|image| detect_accelerator(&image.name)).is_none() {
            return Ok(None);
        }
    }
    let instance_type = get_non_empty(&managed.spec.instance_type);
    let architecture = find_architecture(input, desired, instance_type)?;
    let Some(standard) = infer_standard_type(desired, kubernetes, architecture)? else { return Ok(None) };
    let ami_type = match_accelerator(input, desired, instance_type, standard)?;
    Ok(ami_type.format_image_parameter(kubernetes).map(ImageSource::Parameter))
}

/// The variant of `standard` for the accelerator that all instance types have, or else `standard`.
fn match_accelerator(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    template_instance_type: Option<&str>,
    standard: AmiType,
) -> PlanResult<AmiType> {
    let mut shared = None;
    for name in template_instance_type.into_iter().chain(desired.instance_types.iter().map(String::as_str)) {
        match input.observed.instance_capacity(name.to_owned())?.and_then(|capacity| capacity.accelerator) {
            Some(accelerator) if shared.is_none_or(|shared| shared == accelerator) => shared = Some(accelerator),
            _ => return Ok(standard),
        }
    }
    Ok(shared.and_then(|accelerator| find_accelerated_type(standard, accelerator)).unwrap_or(standard))
}

/// `None` if EKS has no such variant of `standard`, or if `standard` itself has the driver.
pub(super) fn find_accelerated_type(standard: AmiType, accelerator: Accelerator) -> Option<AmiType> {
    match (standard, accelerator) {
        (AmiType::Al2023X86, Accelerator::Nvidia) => Some(AmiType::Al2023X86Nvidia),
        (AmiType::Al2023X86, Accelerator::Neuron) => Some(AmiType::Al2023X86Neuron),
        (AmiType::Al2023Arm, Accelerator::Nvidia) => Some(AmiType::Al2023ArmNvidia),
        (AmiType::Al2X86, _) => Some(AmiType::Al2X86Gpu),
        (AmiType::BottlerocketX86, Accelerator::Nvidia) => Some(AmiType::BottlerocketX86Nvidia),
        (AmiType::BottlerocketArm, Accelerator::Nvidia) => Some(AmiType::BottlerocketArmNvidia),
        _ => None,
    }
}

/// The accelerator that the name of an AMI type or of an EKS-optimized image indicates.
pub(super) fn detect_accelerator(name: &str) -> Option<Accelerator> {
    name.to_lowercase().split(['-', '_']).find_map(|word| match word {
        "nvidia" | "gpu" => Some(Accelerator::Nvidia),
        "neuron" => Some(Accelerator::Neuron),
        _ => None,
    })
}

/// CAPA's lookup by name, if the spec or the control plane sets any of its three fields.
fn build_image_search(
    desired: &DesiredNodegroup,
    managed: &ManagedTemplate,
    kubernetes: KubernetesVersion,
    architecture: Architecture,
) -> Option<ImageSearch> {
    let read_setting = |own: &Option<String>, inherited: fn(&ControlPlane) -> &Option<String>| {
        get_non_empty(own).map(str::to_owned).or_else(|| inherited(desired.control_plane.as_ref()?).clone())
    };
    let format = read_setting(&managed.spec.image_lookup_format, |parent| &parent.image_lookup_format);
    let owner = read_setting(&managed.spec.image_lookup_org, |parent| &parent.image_lookup_org);
    let base_os = read_setting(&managed.spec.image_lookup_base_os, |parent| &parent.image_lookup_base_os);
    if format.is_none() && owner.is_none() && base_os.is_none() {
        return None;
    }
    let version = match managed.version_text.as_deref() {
        Some(text) if text.parse() == Ok(kubernetes) => text.trim_start_matches('v').to_owned(),
        _ => kubernetes.to_string(),
    };
    let name = (format.as_deref().unwrap_or(SEARCH_FORMAT))
        .replace("{{ .", "{{.")
        .replace(" }}", "}}")
        .replace("{{.BaseOS}}", base_os.as_deref().unwrap_or(SEARCH_BASE_OS))
        .replace("{{.K8sVersion}}", &version);
    Some(ImageSearch { owner: owner.unwrap_or(SEARCH_OWNER.into()), name, architecture })
}

/// The AMI that `source` currently resolves to.
pub(in crate::plan) fn look_up_image<'a>(input: &PlanInput<'a>, source: &ImageSource) -> PlanResult<Option<&'a Image>> {
    let problem = match source {
        ImageSource::Eks => return Ok(None),
        ImageSource::Id(id) => return require_image(input, id).map(Some),
        ImageSource::Parameter(name) => match input.observed.parameter(name.clone())? {
            Some(id) => return require_image(input, id).map(Some),
            None => format!(
                "EKS publishes no image at {name}; AL2 images end at Kubernetes {LAST_WITH_AL2}, so for later versions use AmazonLinux2023"
            ),
        },
        ImageSource::Search(search) => match input.observed.newest_image(search.clone())? {
            Some(image) => return Ok(Some(image)),
            None => format!(
                "account {} has no {} image named {}: correct the imageLookup fields",
                search.owner, search.architecture, search.name
            ),
        },
    };
    Err(Reason::ImageInvalid.with_message(format!("spec.awsLaunchTemplate.ami: {problem}")).into())
}

/// The AMI that `source` resolves to, if it is newer than `current_id`, which may have been deregistered.
pub(super) fn find_newer_image<'a>(
    input: &PlanInput<'a>,
    current_id: &str,
    source: &ImageSource,
) -> PlanResult<Option<&'a Image>> {
    let current_created = input.observed.image(current_id.to_owned())?.as_ref().map(|image| &image.created);
    Ok(look_up_image(input, source)?.filter(|image| Some(&image.created) > current_created && image.id != current_id))
}

pub(super) fn require_image<'a>(input: &PlanInput<'a>, id: &str) -> PlanResult<&'a Image> {
    if let Some(image) = input.observed.image(id.to_owned())? {
        return Ok(image);
    }
    let region = &input.binding.location.region;
    let message = format!("image {id} does not exist in {region} or is not shared with this account: name another");
    Err(Reason::ImageInvalid.with_message(message).into())
}

/// The Kubernetes version in the name of the custom AMI that `nodegroup` runs.
pub(in crate::plan) fn find_custom_ami_version(
    input: &PlanInput,
    nodegroup: &Nodegroup,
) -> PlanResult<Option<KubernetesVersion>> {
    match &nodegroup.release {
        Some(id) if nodegroup.has_custom_ami() => {
            Ok(input.observed.image(id.clone())?.as_ref().and_then(Image::kubernetes_version))
        }
        _ => Ok(None),
    }
}

/// The architecture of the first instance type. EKS's default instance type is x86.
pub(in crate::plan) fn find_architecture(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    template_instance_type: Option<&str>,
) -> PlanResult<Architecture> {
    let Some(name) = template_instance_type.or(desired.instance_types.first().map(String::as_str)) else {
        return Ok(Architecture::X86);
    };
    Ok(require_architectures(input, name)?.first().copied().unwrap_or(Architecture::X86))
}

pub(super) fn require_architectures<'a>(input: &PlanInput<'a>, instance_type: &str) -> PlanResult<&'a [Architecture]> {
    if let Some(architectures) = input.observed.architectures(instance_type.to_owned())? {
        return Ok(architectures);
    }
    let message =
        format!("{} has no instance type {instance_type}: correct instanceType", input.binding.location.region);
    Err(Reason::ImageInvalid.with_message(message).into())
}

/// The AMI type of a new node group. EKS does not infer it from the instance type (CR-5).
pub(in crate::plan) fn choose_ami_type(
    input: &PlanInput,
    desired: &DesiredNodegroup,
    template_instance_type: Option<&str>,
) -> PlanResult<AmiType> {
    let has_al2 = input.require_cluster()?.version.is_some_and(|version| version <= LAST_WITH_AL2);
    let last_type = match input.binding.replacement {
        // This is the view of green, in which the standby node group is blue.
        Some(_) => input.observed.nodegroup(input.standby_id())?.as_ref().and_then(|blue| blue.known_ami_type()),
        None => input.status.find_last_in_service().and_then(|last| last.ami_type?.parse::<AmiType>().ok()),
    };
    match desired.ami_type {
        Some(specified) if specified.unless_capa_default().is_some() => return Ok(specified),
        Some(al2) if (has_al2 || desired.has_explicit_al2) && last_type.is_none() => return Ok(al2),
        _ => {}
    }
    let architecture = find_architecture(input, desired, template_instance_type)?;
    let is_usable = |ami_type: &AmiType| {
        ami_type.architecture() == Some(architecture) && (has_al2 || ami_type.family() != Some(Family::Al2))
    };
    let last_family = last_type.and_then(AmiType::family);
    let same_family = last_family.and_then(|family| AmiType::find_standard(family, architecture));
    match [last_type, same_family].into_iter().flatten().find(is_usable) {
        Some(inherited) => Ok(inherited),
        None => {
            let standard = AmiType::find_standard(Family::Al2023, architecture).unwrap_or(AmiType::Al2023X86);
            match_accelerator(input, desired, template_instance_type, standard)
        }
    }
}
