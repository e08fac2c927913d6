//! Preflight checks: find what EKS would reject, or would accept and fail on later, before any mutation.

use super::{nodes, tag_limit, volumes};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason},
        launch_template::Switch,
        pool::{AmiType, AmiUpdates, CapacityType},
        version::{KubernetesVersion, LAST_WITH_AL2},
    },
    model::{
        ami::{Architecture, Image},
        desired::{DesiredNodegroup, DesiredSize},
        launch_template::{LaunchTemplateData, UnmanagedSetting},
        nodegroup::Nodegroup,
    },
    userdata::{self, ClusterJoin, Family},
};
use std::fmt::Display;

/// The configuration that new nodes would be launched with.
pub struct PreflightInput<'a> {
    pub desired: &'a DesiredNodegroup,
    /// Names the template in messages.
    pub label: &'a str,
    pub template_data: Option<&'a LaunchTemplateData>,
    pub image: Option<&'a Image>,
    /// The type of AMI that EKS selects, unless the template specifies an AMI.
    pub ami_type: Option<AmiType>,
    pub instance_types: Vec<(&'a str, &'a [Architecture])>,
    /// The version that new nodes get or, with a custom AMI, the cluster's. Unset when nothing is being launched.
    pub kubernetes: Option<KubernetesVersion>,
    pub nodegroup: Option<&'a Nodegroup>,
    /// The data of the template version that the node group runs.
    pub running: Option<&'a LaunchTemplateData>,
    /// Set when the template's security groups are about to be used for the first time.
    pub cluster_security_group: Option<&'a str>,
    /// Set if the template's user data may have cluster details that ekspool did not generate.
    pub cluster: Option<ClusterJoin>,
}

pub fn run_checks(input: &PreflightInput) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    if let Some(template) = input.template_data {
        diagnostics.extend(check_template_settings(input, template));
        diagnostics.extend(check_nodegroup_compatibility(input, template));
        diagnostics.extend(check_contents(input, template));
        diagnostics.extend(check_cluster_details(input, template));
        diagnostics.extend(check_metadata_tags(input, template));
        diagnostics.extend(check_security_groups(input, template));
    }
    diagnostics.extend(check_tag_count(input));
    diagnostics.extend(check_architectures(input));
    diagnostics.extend(if input.has_custom_ami() { check_custom_ami(input) } else { check_eks_ami(input) });
    diagnostics.extend(check_explicit_al2(input));
    diagnostics.extend(check_capacity_block_size(input));
    diagnostics
}

impl PreflightInput<'_> {
    /// Whether a creation or a rollout is being checked, and not what already runs.
    pub fn is_launching(&self) -> bool {
        self.kubernetes.is_some()
    }

    pub fn get_family(&self) -> Option<Family> {
        if self.has_custom_ami() { self.image?.family() } else { self.ami_type?.family() }
    }

    fn to_user_data_image(&self) -> Option<userdata::Image> {
        if !self.has_custom_ami() {
            return self.get_family().map(userdata::Image::EksChosen);
        }
        let is_published_by_eks = self.image.is_some_and(Image::is_published_by_eks);
        Some(userdata::Image::Custom { family: self.get_family(), is_published_by_eks })
    }

    fn has_custom_ami(&self) -> bool {
        self.template_data.is_some_and(|template| template.image_id.is_some())
    }

    /// A diagnostic that names the template.
    pub fn report(&self, reason: Reason, message: impl Display) -> Diagnostic {
        reason.with_message(format!("{}: {message}", self.label))
    }

    fn report_if(&self, condition: bool, reason: Reason, message: impl Display) -> Option<Diagnostic> {
        condition.then(|| self.report(reason, message))
    }
}

/// EKS rejects a template with an instance profile, a subnet, shutdown or hibernation settings (LT-9), or Spot options
/// (LT-10). Security groups may be on the instance or on a network interface, but not on both (LT-11).
fn check_template_settings(input: &PreflightInput, template: &LaunchTemplateData) -> Vec<Diagnostic> {
    let has_setting = |setting| template.unmanaged_settings.contains_key(&setting);
    let mut diagnostics = Vec::new();
    for (setting, fix) in [
        (UnmanagedSetting::IamInstanceProfile, "remove the instance profile and set spec.roleName"),
        (UnmanagedSetting::InterfaceSubnet, "remove the subnet and set spec.subnetIDs"),
        (UnmanagedSetting::SpotMarket, "remove the spot options and set spec.capacityType to spot"),
        (UnmanagedSetting::InstanceInitiatedShutdownBehavior, "remove it"),
        (UnmanagedSetting::HibernationOptions, "remove it"),
    ] {
        let message = format_args!("EKS does not allow {setting} in a template: {fix}");
        diagnostics.extend(input.report_if(has_setting(setting), Reason::TemplateInvalid, message));
    }
    diagnostics.extend(input.report_if(
        has_setting(UnmanagedSetting::InterfaceGroups) && !template.security_groups.is_empty(),
        Reason::TemplateInvalid,
        "it sets security groups both on the instance and on a network interface: remove one of them",
    ));
    diagnostics.extend(input.report_if(
        template.metadata.is_some_and(|options| options.http_endpoint == Some(Switch::Disabled)),
        Reason::TemplateSuspect,
        "it disables the metadata service, which EKS-optimized AMIs require to boot",
    ));
    if let Some(alias) = template.image_id.as_ref().filter(|id| !id.starts_with("ami-")) {
        let message =
            format_args!("its AMI is the SSM alias {alias}, which cannot be checked and which EKS may reject");
        diagnostics.push(input.report(Reason::TemplateSuspect, message));
    }
    diagnostics
}

/// With instance metadata tags, EC2 rejects tag keys that contain a slash or a space (LT-17).
fn check_metadata_tags(input: &PreflightInput, template: &LaunchTemplateData) -> Option<Diagnostic> {
    if template.metadata?.instance_metadata_tags != Some(Switch::Enabled) {
        return None;
    }
    Some(match template.instance_tags.keys().find(|key| key.contains(['/', ' '])) {
        Some(key) => input.report(
            Reason::TemplateInvalid,
            format_args!("with InstanceMetadataTags, EC2 rejects the instance tag {key}: disable that option"),
        ),
        None => input.report(Reason::TemplateSuspect, "EKS ignores or rejects InstanceMetadataTags: disable it"),
    })
}

/// EKS does not add the cluster security group to a template that has its own (LT-11). Those often allow the same
/// traffic, so the warning is given only before their first use.
fn check_security_groups(input: &PreflightInput, template: &LaunchTemplateData) -> Option<Diagnostic> {
    let cluster_group = input.cluster_security_group?;
    let message = format_args!(
        "it sets security groups, so EKS does not add the cluster security group {cluster_group}: nodes can join only \
         if those groups allow traffic to the control plane"
    );
    input.report_if(!template.list_security_groups().contains(cluster_group), Reason::TemplateSuspect, message)
}

fn check_tag_count(input: &PreflightInput) -> Option<Diagnostic> {
    let has_managed_template = input.desired.managed_template().is_some();
    // Only a managed template makes tags part of a rollout.
    if !has_managed_template && input.nodegroup.is_some() {
        return None;
    }
    tag_limit::check_tag_count(input.desired.tags.len(), has_managed_template)
}

fn check_nodegroup_compatibility(input: &PreflightInput, template: &LaunchTemplateData) -> Vec<Diagnostic> {
    let reject_if = |condition, message: &str| input.report_if(condition, Reason::TemplateInvalid, message);
    let has_instance_type = template.instance_type.is_some();
    let reservation = &template.reservation;
    let is_capacity_block = input.desired.capacity_type == CapacityType::CapacityBlock;
    let diagnostics = [
        // EKS accepts the instance type in the template or in the node group, but not in both (LT-7).
        reject_if(
            has_instance_type && !input.desired.instance_types.is_empty(),
            "it sets an instance type, and so does spec.instanceType or spec.instanceTypes: remove one of them",
        ),
        // Whether the template sets the instance type is fixed at creation (LT-8).
        reject_if(
            input.running.is_some_and(|running| running.instance_type.is_some() != has_instance_type),
            "it adds or removes the instance type, which EKS does not allow after the node group is created: revert \
             that, or create a new pool",
        ),
        // Whether the template sets the AMI is fixed at creation (AMI-5).
        reject_if(
            input.nodegroup.map(Nodegroup::has_custom_ami) == Some(!input.has_custom_ami()),
            "it adds or removes the AMI, and a node group cannot switch between a custom AMI and one that EKS \
             selects: revert that, or create a new pool",
        ),
        // A capacity block must be set in both the node group and the template (CR-10).
        reject_if(
            is_capacity_block && !(reservation.capacity_block && reservation.id.is_some() && has_instance_type),
            "spec.capacityType capacityBlock requires the market type capacity-block, a reservation and an instance \
             type in the template",
        ),
        reject_if(
            reservation.capacity_block && !is_capacity_block,
            "it is for a capacity block: set spec.capacityType to capacityBlock",
        ),
    ];
    diagnostics.into_iter().flatten().collect()
}

/// Checks the user data, the volumes and the reservation, whoever wrote them.
///
/// An error that the running version also has is only a warning, because its nodes show that the setting works.
fn check_contents(input: &PreflightInput, template: &LaunchTemplateData) -> Vec<Diagnostic> {
    let check_version = |data: &LaunchTemplateData| {
        let image = input.to_user_data_image();
        let mut diagnostics =
            image.map(|image| userdata::check_user_data(data.user_data.as_ref(), &image)).unwrap_or_default();
        diagnostics.extend(volumes::check_template_volumes(input, data));
        diagnostics.extend(check_reservation(input, data));
        diagnostics
    };
    let diagnostics = check_version(template);
    let has_nodes = input.nodegroup.is_some_and(|nodegroup| nodegroup.settings.sizes.desired > 0);
    let has_blocking_error = input.is_launching() && diagnostics.iter().any(Diagnostic::is_error);
    let tolerated = match input.running {
        Some(running) if has_blocking_error && has_nodes && running.image_id == template.image_id => {
            check_version(running)
        }
        _ => Vec::new(),
    };
    let add_label = |diagnostic: &Diagnostic| {
        let is_tolerated = diagnostic.is_error() && tolerated.contains(diagnostic);
        input.report(if is_tolerated { Reason::TemplateSuspect } else { diagnostic.reason }, diagnostic)
    };
    diagnostics.iter().map(add_label).collect()
}

fn check_reservation(input: &PreflightInput, template: &LaunchTemplateData) -> Option<Diagnostic> {
    let id = template.reservation.id.as_ref()?;
    let message = match template.reservation.preference.as_deref() {
        _ if input.desired.capacity_type == CapacityType::Spot => {
            format!("it targets capacity reservation {id}, which Spot instances cannot use: remove one of the two")
        }
        Some(preference @ ("open" | "none")) => {
            format!("it targets capacity reservation {id} and has the preference {preference}: remove one of the two")
        }
        _ => return None,
    };
    Some(Reason::TemplateSuspect.with_message(message))
}

/// The cluster can change under running nodes, as in a rotation of its certificate authority. That is a warning.
fn check_cluster_details(input: &PreflightInput, template: &LaunchTemplateData) -> Vec<Diagnostic> {
    let (Some(data), Some(image), Some(cluster)) = (&template.user_data, input.to_user_data_image(), &input.cluster)
    else {
        return Vec::new();
    };
    let add_label = |diagnostic: Diagnostic| {
        input.report(if input.is_launching() { diagnostic.reason } else { Reason::TemplateSuspect }, diagnostic)
    };
    userdata::check_cluster_details(data, &image, cluster).into_iter().map(add_label).collect()
}

/// EKS updates a capacity block's node group only at size 0 (CR-10).
fn check_capacity_block_size(input: &PreflightInput) -> Option<Diagnostic> {
    let nodegroup = input.nodegroup?;
    let size = nodegroup.settings.sizes.desired;
    // A change of the size is sent before the rollout.
    let is_blocked = input.is_launching()
        && nodegroup.immutable_config.capacity_type == CapacityType::CapacityBlock
        && size > 0
        && !matches!(input.desired.size.desired, DesiredSize::Fixed(0));
    is_blocked.then(|| {
        Reason::CapacityBlockInUse.with_message(format!(
            "EKS updates a capacity block's node group only at a desired size of 0, and node group {} has {size}: scale \
             it to 0 for the rollout, or revert the change",
            nodegroup.name
        ))
    })
}

/// The planner treats `AL2_x86_64` as unset where that keeps a pool's nodes, which must not be silent.
fn check_explicit_al2(input: &PreflightInput) -> Option<Diagnostic> {
    let desired = input.desired;
    if !desired.has_explicit_al2 || desired.ami_type.is_none() {
        return None;
    }
    let message = if input.has_custom_ami() {
        let is_inferred = desired.managed_template().is_some_and(|managed| !managed.spec.specifies_image());
        let image = input.image.filter(|image| is_inferred && image.family() != Some(Family::Al2))?;
        format!("the nodes get image {}: set spec.awsLaunchTemplate.ami.eksLookupType to AmazonLinux", image.name)
    } else {
        let actual = input.ami_type.filter(|actual| *actual != AmiType::Al2X86)?;
        format!("the node group has AMI type {actual}: set that, or create a new pool")
    };
    Some(Reason::NoEffect.with_message(format!("spec.amiType {} has no effect, and {message}", AmiType::Al2X86)))
}

/// Every instance type must support the AMI's architecture (CR-5). EKS does not check this for a custom AMI.
fn check_architectures(input: &PreflightInput) -> Vec<Diagnostic> {
    let (architecture, source) = match (input.image, input.ami_type) {
        (Some(image), _) => (image.architecture, format!("image {}", image.id)),
        (None, Some(ami_type)) if !input.has_custom_ami() => {
            (ami_type.architecture(), format!("spec.amiType {ami_type}"))
        }
        (None, _) => return Vec::new(),
    };
    let Some(architecture) = architecture else { return Vec::new() };
    let eks_default = [("t3.medium, EKS's default,", [Architecture::X86].as_slice())];
    let uses_eks_default = input.instance_types.is_empty() && input.nodegroup.is_none();
    let instance_types = if uses_eks_default { eks_default.as_slice() } else { &input.instance_types };
    instance_types
        .iter()
        .filter(|(_, supported)| !supported.contains(&architecture))
        .map(|(name, _)| {
            let message =
                format!("{source} is for {architecture}, and instance type {name} is not: change one of them");
            Reason::ImageInvalid.with_message(message)
        })
        .collect()
}

fn check_custom_ami(input: &PreflightInput) -> Vec<Diagnostic> {
    let desired = input.desired;
    // EKS rejects a release version together with a custom AMI (AMI-3).
    let mut diagnostics = Vec::from_iter(input.report_if(
        desired.release.is_some(),
        Reason::VersionInvalid,
        "it specifies the AMI, so spec.amiVersion cannot be applied: remove that field",
    ));
    if desired.managed_template().is_none() {
        let ami_type = desired.ami_type.and_then(AmiType::unless_capa_default);
        for (field, is_set) in [
            ("spec.amiType", ami_type.is_some_and(|ami_type| ami_type != AmiType::Custom)),
            ("spec.rollout.amiUpdates", desired.rollout.ami_updates == AmiUpdates::Automatic),
        ] {
            let message = format_args!("it specifies the AMI, so {field} has no effect");
            diagnostics.extend(input.report_if(is_set, Reason::NoEffect, message));
        }
    }
    if let Some(image) = input.image {
        diagnostics.extend(check_custom_ami_version(input, image));
    }
    diagnostics
}

fn check_custom_ami_version(input: &PreflightInput, image: &Image) -> Option<Diagnostic> {
    let id = &image.id;
    match (image.kubernetes_version(), input.kubernetes, input.desired.kubernetes) {
        // Nodes must not run a newer version than the control plane (UV-5).
        (Some(actual), Some(cluster), _) if actual > cluster && image.is_published_by_eks() => {
            Some(Reason::WaitingForControlPlane.with_message(format!(
                "image {id} is for Kubernetes {actual}, and the cluster is at {cluster}: upgrade the control plane \
                 first"
            )))
        }
        (Some(actual), _, Some(requested)) if actual != requested => {
            Some(Reason::VersionDiffers.with_message(format!(
                "the pool requests Kubernetes {requested}, but image {id} determines the version and is for {actual}"
            )))
        }
        (None, _, Some(requested)) if input.nodegroup.is_some_and(|group| group.version != Some(requested)) => {
            let message = format!("the pool requests Kubernetes {requested}, but image {id} determines the version");
            Some(Reason::VersionDiffers.with_message(message))
        }
        _ => None,
    }
}

fn check_eks_ami(input: &PreflightInput) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::from_iter(input.report_if(
        input.ami_type == Some(AmiType::Custom),
        Reason::TemplateInvalid,
        "it specifies no AMI, which spec.amiType CUSTOM requires: add an AMI, or remove spec.amiType",
    ));
    diagnostics.extend(volumes::check_disk_size(input));
    if input.nodegroup.is_none() {
        diagnostics.extend(nodes::reject_kubelet_labels(&input.desired.labels));
    }
    let Some(version) = input.kubernetes.or_else(|| input.nodegroup?.version) else { return diagnostics };
    if let Some(requested) = input.desired.kubernetes.filter(|requested| *requested < version) {
        diagnostics.push(Reason::VersionDiffers.with_message(format!(
            "the pool requests Kubernetes {requested} and gets {version}: EKS creates a node group at the cluster's \
             version, and ekspool does not downgrade it; to roll back a cluster upgrade, run `aws eks \
             update-nodegroup-version --kubernetes-version {requested}`"
        )));
    }
    let family = input.ami_type.and_then(AmiType::family);
    // AWS publishes no AL2 AMI after Kubernetes 1.32 (AMI-8).
    if family == Some(Family::Al2) && version > LAST_WITH_AL2 {
        diagnostics.push(Reason::VersionInvalid.with_message(format!(
            "AL2 images end at Kubernetes {LAST_WITH_AL2}: for {version}, create a pool with an AL2023 spec.amiType"
        )));
    }
    // Except for Bottlerocket, a release starts with its Kubernetes version, which must be the node group's (UV-8).
    if matches!(family, Some(Family::Al2 | Family::Al2023 | Family::Windows))
        && let Some(release) = input.desired.release.as_ref().filter(|release| release.parse() != Ok(version))
    {
        diagnostics.push(Reason::VersionInvalid.with_message(format!(
            "spec.amiVersion {release} is not a release for Kubernetes {version}: set one that is, or remove it"
        )));
    }
    diagnostics
}
