//! DescribeImages.

use serde_json::{Value, json};

use super::DescribeAction;
use crate::aws::{
    amis::{Family, Image},
    error::Result,
    fields::Fields,
    region::Region,
};

const IMAGES: DescribeAction = DescribeAction {
    response_field: "Images",
    ids_field: "ImageIds",
    not_found_code: "InvalidAMIID.NotFound",
    filters: &[
        ("image-id", "ImageId"),
        ("name", "Name"),
        ("owner-id", "OwnerId"),
        ("owner-alias", "ImageOwnerAlias"),
        ("architecture", "Architecture"),
        ("state", "State"),
        ("virtualization-type", "VirtualizationType"),
        ("root-device-type", "RootDeviceType"),
        ("platform", "Platform"),
    ],
};

pub fn describe(region: &Region, request: &Value) -> Result {
    let mut response = IMAGES.respond(request, &region.images.by_id, describe_image)?;
    let owners = request.get_strings("Owners");
    if !owners.is_empty()
        && let Some(images) = response["Images"].as_array_mut()
    {
        images.retain(|image| {
            owners.iter().any(|&owner| match owner {
                "self" => image["OwnerId"] == region.location.account,
                _ => image["OwnerId"] == owner || image["ImageOwnerAlias"] == owner,
            })
        });
    }
    Ok(response)
}

fn describe_image(image: &Image) -> Value {
    let family = image.family();
    let volumes: &[(&str, u32)] = match family {
        Some(Family::Al2 | Family::Al2023) => &[("/dev/xvda", 20)],
        Some(Family::Bottlerocket) => &[("/dev/xvda", 2), ("/dev/xvdb", 20)],
        Some(Family::Windows) => &[("/dev/sda1", 50)],
        None => &[("/dev/sda1", 8)],
    };
    let mapping = |(device, gib): &(&str, u32)| {
        let volume = json!({"VolumeSize": gib, "VolumeType": "gp3", "DeleteOnTermination": true, "Encrypted": false});
        json!({"DeviceName": device, "Ebs": volume})
    };
    let is_windows = family == Some(Family::Windows);
    json!({
        "ImageId": image.id,
        "Name": image.name,
        "Description": image.description,
        "Architecture": image.architecture,
        "OwnerId": image.owner,
        "ImageOwnerAlias": image.from_amazon.then_some("amazon"),
        "Public": image.from_amazon,
        "CreationDate": format!("{:.3}", image.created),
        "Platform": is_windows.then_some("windows"),
        "PlatformDetails": if is_windows { "Windows" } else { "Linux/UNIX" },
        "State": "available",
        "ImageType": "machine",
        "VirtualizationType": "hvm",
        "RootDeviceType": "ebs",
        "RootDeviceName": volumes[0].0,
        "BlockDeviceMappings": volumes.iter().map(mapping).collect::<Value>(),
    })
}
