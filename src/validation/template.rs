//! Rules for `spec.awsLaunchTemplate`.

use super::{DiagnosticList, impact::SpecField, matches_charset, volumes};
use crate::{
    api::{
        diagnostic::Diagnostic,
        field_path::FieldPath,
        launch_template::{LaunchTemplateSpec, LookupType, ReservationPreference, Switch, Volume},
        pool::{AmiType, CapacityType, PoolSpec},
    },
    userdata::{self, Family, UserDataFragments},
    util::json::{self, get_non_empty},
};

const VOLUME_TYPES: [&str; 9] = ["gp3", "gp3a", "gp2", "io2", "io2a", "io1", "st1", "sc1", "standard"];

fn build_path(relative_path: &str) -> FieldPath {
    FieldPath::from(SpecField::AwsLaunchTemplate).child(relative_path)
}

pub(super) fn check(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    let Some(template) = &spec.aws_launch_template else { return };
    // EKS rejects a disk size (LT-5) or remote access (LT-6) together with a launch template.
    diagnostics.reject_if(
        spec.disk_size.is_some(),
        SpecField::DiskSize,
        "cannot be set together with spec.awsLaunchTemplate: set the root volume in the launch template",
    );
    diagnostics.reject_if(
        spec.remote_access.is_some(),
        SpecField::RemoteAccess,
        "cannot be set together with spec.awsLaunchTemplate: set the SSH key in the launch template",
    );
    if spec.byo_template_id().is_some() {
        check_byo_template(template, diagnostics);
    } else {
        check_managed_template(spec, template, diagnostics);
        check_image(spec, template, diagnostics);
        check_metadata_options(template, diagnostics);
        check_market_options(spec, template, diagnostics);
        check_volumes(template, diagnostics);
        check_user_data(spec, template, diagnostics);
    }
}

fn check_byo_template(template: &LaunchTemplateSpec, diagnostics: &mut Vec<Diagnostic>) {
    diagnostics.check_format(
        SpecField::AwsLaunchTemplateId,
        get_non_empty(&template.id),
        |id| id.strip_prefix("lt-").is_some_and(|suffix| matches_charset(suffix, 1..=32, "")),
        "a launch template ID such as lt-0123456789abcdef0: use the template's ID, not its name",
    );
    if let Some(version) = template.version_number {
        let message = format!("must be at least 1, not {version}");
        diagnostics.reject_if(version < 1, SpecField::AwsLaunchTemplateVersionNumber, message);
        diagnostics.reject_if(
            template.follow.is_some(),
            SpecField::AwsLaunchTemplateFollow,
            "cannot be set together with spec.awsLaunchTemplate.versionNumber: pin a version or follow an alias",
        );
    }
    for name in json::to_canonical_json(template).as_object().into_iter().flat_map(|fields| fields.keys()) {
        diagnostics.reject_if(
            !["id", "versionNumber", "follow"].contains(&name.as_str()),
            build_path(name),
            "cannot be set together with spec.awsLaunchTemplate.id: ekspool does not modify a user-provided launch \
             template, so set it in the template itself",
        );
    }
}

fn check_managed_template(spec: &PoolSpec, template: &LaunchTemplateSpec, diagnostics: &mut Vec<Diagnostic>) {
    diagnostics.reject_if(
        template.follow.is_some(),
        SpecField::AwsLaunchTemplateFollow,
        "requires spec.awsLaunchTemplate.id: the spec determines the version of a managed template",
    );
    diagnostics.warn_if(
        template.version_number.is_some(),
        SpecField::AwsLaunchTemplateVersionNumber,
        "has no effect without spec.awsLaunchTemplate.id: the spec determines the version of a managed template",
    );
    // EC2 limits the length and characters of a template's name (EC-2).
    diagnostics.check_format(
        SpecField::AwsLaunchTemplateName,
        get_non_empty(&template.name),
        |name| matches_charset(name, 3..=128, "().-/_"),
        "a valid name: use 3 to 128 letters, digits and ().-/_",
    );
    // EKS rejects a template with an instance profile (LT-9).
    diagnostics.reject_if(
        get_non_empty(&template.iam_instance_profile).is_some(),
        SpecField::AwsLaunchTemplateIamInstanceProfile,
        "is not supported, because EKS creates the instance profile: set spec.roleName instead",
    );
    // EKS accepts the instance type in the template or in the node group, but not in both (LT-7).
    diagnostics.reject_if(
        get_non_empty(&template.instance_type).is_some() && !spec.all_instance_types().is_empty(),
        SpecField::AwsLaunchTemplateInstanceType,
        "cannot be set together with spec.instanceType or spec.instanceTypes: remove one of them",
    );
    for (index, group) in template.additional_security_groups.iter().enumerate() {
        diagnostics.reject_if(
            get_non_empty(&group.id).is_none() && group.filters.is_empty(),
            FieldPath::from(SpecField::AwsLaunchTemplateAdditionalSecurityGroups).index(index),
            "requires id or filters",
        );
    }
}

fn check_image(spec: &PoolSpec, template: &LaunchTemplateSpec, diagnostics: &mut Vec<Diagnostic>) {
    let is_ami_id = |id: &str| id.starts_with("ami-");
    diagnostics.check_format(
        build_path("ami.id"),
        template.ami_id(),
        is_ami_id,
        "an AMI ID such as ami-0123456789abcdef0",
    );
    if template.ami_id().is_some() {
        let has_name_lookup = LaunchTemplateSpec { ami: None, ..template.clone() }.specifies_image();
        diagnostics.warn_if(
            has_name_lookup || template.lookup_type().is_some(),
            build_path("ami.id"),
            "takes precedence, so ami.eksLookupType and the imageLookup fields have no effect",
        );
    }
    // EKS rejects a release version together with a custom AMI (AMI-3).
    diagnostics.reject_if(
        template.specifies_image() && get_non_empty(&spec.ami_version).is_some(),
        SpecField::AmiVersion,
        "applies only to an AMI that EKS selects, and spec.awsLaunchTemplate specifies the AMI: remove it",
    );
}

fn check_metadata_options(template: &LaunchTemplateSpec, diagnostics: &mut Vec<Diagnostic>) {
    let options = template.instance_metadata_options.unwrap_or_default();
    diagnostics.warn_if(
        options.http_endpoint == Some(Switch::Disabled),
        build_path("instanceMetadataOptions.httpEndpoint"),
        "is disabled, and EKS-optimized AMIs cannot boot without the metadata service",
    );
    // With instance metadata tags, EC2 rejects tag keys that contain a slash (LT-17).
    diagnostics.reject_if(
        options.instance_metadata_tags == Some(Switch::Enabled),
        build_path("instanceMetadataOptions.instanceMetadataTags"),
        "cannot be enabled: EC2 would reject tag keys that contain /, which every EKS node has",
    );
}

/// EKS rejects Spot options in a template (LT-10). A capacity block needs a reservation and an instance type (CR-10).
fn check_market_options(spec: &PoolSpec, template: &LaunchTemplateSpec, diagnostics: &mut Vec<Diagnostic>) {
    let capacity_type = spec.effective_capacity_type();
    if let Some(spot_options) = &template.spot_market_options {
        diagnostics.reject_if(
            get_non_empty(&spot_options.max_price).is_some(),
            build_path("spotMarketOptions.maxPrice"),
            "is not supported by EKS managed node groups: remove it",
        );
        diagnostics.reject_if(
            capacity_type != CapacityType::Spot,
            SpecField::AwsLaunchTemplateSpotMarketOptions,
            "conflicts with spec.awsLaunchTemplate.marketType: remove one of them",
        );
    }
    diagnostics.reject_if(
        spec.capacity_type.is_some_and(|explicit| explicit != CapacityType::OnDemand && explicit != capacity_type),
        SpecField::AwsLaunchTemplateMarketType,
        "conflicts with spec.capacityType: remove one of them",
    );
    let has_reservation = get_non_empty(&template.capacity_reservation_id).is_some();
    diagnostics.reject_if(
        has_reservation && capacity_type == CapacityType::Spot,
        SpecField::AwsLaunchTemplateCapacityReservationId,
        "cannot be used with Spot instances: remove it",
    );
    let preference = template.capacity_reservation_preference;
    diagnostics.reject_if(
        has_reservation && matches!(preference, Some(ReservationPreference::None | ReservationPreference::Open)),
        SpecField::AwsLaunchTemplateCapacityReservationPreference,
        "must be CapacityReservationsOnly or unset when capacityReservationId is set",
    );
    if capacity_type == CapacityType::CapacityBlock {
        let message = "is required for a capacity block";
        let has_instance_type = get_non_empty(&template.instance_type).is_some();
        diagnostics.reject_if(!has_reservation, SpecField::AwsLaunchTemplateCapacityReservationId, message);
        diagnostics.reject_if(!has_instance_type, SpecField::AwsLaunchTemplateInstanceType, message);
    }
}

fn check_volumes(template: &LaunchTemplateSpec, diagnostics: &mut Vec<Diagnostic>) {
    let all_volumes = template.root_volume.iter().chain(&template.non_root_volumes);
    let device_names = all_volumes.filter_map(|volume| get_non_empty(&volume.device_name));
    diagnostics.reject_duplicate(SpecField::AwsLaunchTemplateNonRootVolumes, "deviceName", device_names);
    if let Some(volume) = &template.root_volume {
        check_volume_type(volume, &SpecField::AwsLaunchTemplateRootVolume.into(), diagnostics);
    }
    for (index, volume) in template.non_root_volumes.iter().enumerate() {
        let path = FieldPath::from(SpecField::AwsLaunchTemplateNonRootVolumes).index(index);
        let has_device_name = get_non_empty(&volume.device_name).is_some();
        diagnostics.reject_if(!has_device_name, path.child("deviceName"), "is required, such as /dev/xvdb");
        check_volume_type(volume, &path, diagnostics);
        diagnostics.warn_if(
            get_non_empty(&volume.r#type).is_none() && (has_iops(volume) || volume.throughput.is_some()),
            path.child("type"),
            "defaults to gp2, which supports neither iops nor throughput: set it to gp3",
        );
    }
}

fn has_iops(volume: &Volume) -> bool {
    volume.iops.is_some_and(|iops| iops != 0)
}

fn check_volume_type(volume: &Volume, path: &FieldPath, diagnostics: &mut Vec<Diagnostic>) {
    let Some(volume_type) = get_non_empty(&volume.r#type) else { return };
    let expected = format!("one of {}", VOLUME_TYPES.join(", "));
    diagnostics.check_format(path.child("type"), Some(volume_type), |name| VOLUME_TYPES.contains(&name), &expected);
    for (field, message) in volumes::find_type_errors(volume_type, has_iops(volume), volume.throughput.is_some()) {
        diagnostics.push(Diagnostic::invalid_spec(path.child(field), message));
    }
}

fn check_user_data(spec: &PoolSpec, template: &LaunchTemplateSpec, diagnostics: &mut Vec<Diagnostic>) {
    let fragments = UserDataFragments::from_template(template);
    let has_fragments =
        fragments.script.is_some() || fragments.node_config.is_some() || fragments.bottlerocket.is_some();
    diagnostics.reject_if(
        has_fragments && template.user_data_secret().is_some(),
        build_path("userData.secretRef"),
        "provides the complete user data, so it cannot be set together with script, nodeConfig or bottlerocket",
    );
    let family = match (template.ami_id(), template.lookup_type()) {
        (None, Some(LookupType::AmazonLinux | LookupType::AmazonLinuxGpu)) => Some(Family::Al2),
        (None, Some(LookupType::AmazonLinux2023 | LookupType::AmazonLinux2023Gpu)) => Some(Family::Al2023),
        (Some(_), _) | (None, None) => spec.ami_type.and_then(AmiType::unless_capa_default).and_then(AmiType::family),
    };
    diagnostics.extend_under(SpecField::AwsLaunchTemplateUserData, userdata::check_fragments(family, &fragments));
}
