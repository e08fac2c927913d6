//! Rules for EBS volumes, in a spec and in the data of any launch template.

use super::{impact::SpecField, preflight::PreflightInput};
use crate::{
    api::diagnostic::{Diagnostic, Reason},
    model::{
        ami::Image,
        launch_template::{LaunchTemplateData, Volume},
    },
    userdata::Family,
};

/// The size of the root snapshot of the EKS-optimized AMIs. That of AL2 is smaller than its default volume of 20 GiB.
const AL2023_SNAPSHOT_GIB: i32 = 20;
const AL2_SNAPSHOT_GIB: i32 = 4;
const LINUX_ROOT_DEVICE: &str = "/dev/xvda";
const BOTTLEROCKET_DATA_DEVICE: &str = "/dev/xvdb";
const BOTTLEROCKET_DEFAULT_DATA_GIB: i32 = 20;
const GP3_BASELINE_IOPS: i32 = 3000;
const GP3_BASELINE_THROUGHPUT: i32 = 125;
const GP3_IOPS_PER_THROUGHPUT: i32 = 4;

/// The fields that EC2 rejects for a volume of type `volume_type`, each with a message (EC-13).
pub(super) fn find_type_errors(volume_type: &str, has_iops: bool, has_throughput: bool) -> Vec<(&'static str, String)> {
    let mut errors = Vec::new();
    if matches!(volume_type, "io1" | "io2") && !has_iops {
        errors.push(("iops", format!("is required for volume type {volume_type}")));
    }
    // EC2 adds volume types, so only those that are known to lack a field reject it.
    let has_fixed_iops = matches!(volume_type, "gp2" | "st1" | "sc1" | "standard");
    if has_iops && has_fixed_iops {
        errors.push(("iops", format!("requires a volume type such as gp3, io1 or io2, not {volume_type}")));
    }
    if has_throughput && (has_fixed_iops || matches!(volume_type, "io1" | "io2" | "io2a")) {
        errors.push(("throughput", format!("requires volume type gp3 or gp3a, not {volume_type}")));
    }
    errors
}

/// The messages do not name the template.
pub(super) fn check_template_volumes(input: &PreflightInput, template: &LaunchTemplateData) -> Vec<Diagnostic> {
    let mut diagnostics = Vec::new();
    for (device, volume) in &template.volumes {
        let Some(volume_type) = &volume.r#type else { continue };
        for (field, message) in find_type_errors(volume_type, volume.iops.is_some(), volume.throughput.is_some()) {
            diagnostics.push(Reason::TemplateInvalid.with_message(format!("volume {device}: {field} {message}")));
        }
        if volume_type == "gp3" && input.is_launching() {
            diagnostics.extend(check_gp3_throughput(device, volume));
        }
    }
    diagnostics.extend(check_root_size(input, template));
    if input.get_family() == Some(Family::Bottlerocket) {
        diagnostics.extend(check_bottlerocket_volumes(template));
    }
    diagnostics
}

/// A warning, because AWS raises these limits from time to time.
fn check_gp3_throughput(device: &str, volume: &Volume) -> Option<Diagnostic> {
    let (throughput, iops) = (volume.throughput?, volume.iops.unwrap_or_default().max(GP3_BASELINE_IOPS));
    let max_throughput = iops / GP3_IOPS_PER_THROUGHPUT;
    let message = format!(
        "volume {device}: a throughput of {throughput} MiB/s is outside the range of gp3 with {iops} IOPS, \
         {GP3_BASELINE_THROUGHPUT} to {max_throughput}: change throughput or iops"
    );
    let is_in_range = (GP3_BASELINE_THROUGHPUT..=max_throughput).contains(&throughput);
    (!is_in_range).then(|| Reason::TemplateSuspect.with_message(message))
}

/// EC2 rejects a volume that is smaller than its snapshot (EC-14). DescribeImages returns only the default size.
fn check_root_size(input: &PreflightInput, template: &LaunchTemplateData) -> Option<Diagnostic> {
    let root_device = input.image.map_or(Some(LINUX_ROOT_DEVICE), |image| image.root_device.as_deref())?;
    let size = template.volumes.get(root_device)?.size?;
    let message = match (input.image, input.get_family()) {
        (None, family) => check_eks_root_size(family?, size)?,
        (Some(image), family) => return check_custom_root_size(input, image, family, size),
    };
    Some(Reason::TemplateInvalid.with_message(message))
}

fn check_custom_root_size(
    input: &PreflightInput,
    image: &Image,
    family: Option<Family>,
    size: i32,
) -> Option<Diagnostic> {
    let (id, default_size) = (&image.id, image.root_size?);
    let min_size = if family == Some(Family::Al2) { AL2_SNAPSHOT_GIB.min(default_size) } else { default_size };
    if size >= min_size {
        return None;
    }
    if image.is_published_by_eks() {
        let message = format!("its root volume has {size} GiB, and image {id} requires at least {min_size} GiB");
        return Some(Reason::TemplateInvalid.with_message(message));
    }
    let message = format!(
        "its root volume has {size} GiB, less than the default of image {id}, {default_size} GiB: instances launch \
         only if the image's snapshot is that small"
    );
    input.is_launching().then(|| Reason::TemplateSuspect.with_message(message))
}

fn check_eks_root_size(family: Family, size: i32) -> Option<String> {
    let min_size = match family {
        Family::Al2 => AL2_SNAPSHOT_GIB,
        Family::Al2023 => AL2023_SNAPSHOT_GIB,
        Family::Bottlerocket | Family::Windows => return None,
    };
    (size < min_size)
        .then(|| format!("the root volume has {size} GiB, and the EKS-optimized AMI requires at least {min_size} GiB"))
}

/// `diskSize` applies only at creation.
pub(super) fn check_disk_size(input: &PreflightInput) -> Option<Diagnostic> {
    if input.nodegroup.is_some() {
        return None;
    }
    let message = check_eks_root_size(input.get_family()?, input.desired.disk_size?)?;
    Some(Diagnostic::invalid_spec(SpecField::DiskSize, message))
}

fn check_bottlerocket_volumes(template: &LaunchTemplateData) -> Option<Diagnostic> {
    let get_size = |device| template.volumes.get(device)?.size;
    let root_size = get_size(LINUX_ROOT_DEVICE)?;
    let data_size = get_size(BOTTLEROCKET_DATA_DEVICE).unwrap_or(BOTTLEROCKET_DEFAULT_DATA_GIB);
    let message = format!(
        "its root volume of {root_size} GiB contains only Bottlerocket itself; images and containers are stored on \
         {BOTTLEROCKET_DATA_DEVICE}, which has {data_size} GiB: set the size of that device"
    );
    (root_size > data_size).then(|| Reason::NoEffect.with_message(message))
}
