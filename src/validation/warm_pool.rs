//! Rules for `spec.warmPoolConfig`.

use super::{DiagnosticList, impact::SpecField};
use crate::{
    api::{
        diagnostic::Diagnostic,
        field_path::FieldPath,
        pool::{AmiType, PoolSpec},
        warm_pool::{WarmPoolConfig, WarmPoolState},
    },
    userdata::Family,
};

fn build_path(field: &str) -> FieldPath {
    FieldPath::from(SpecField::WarmPoolConfig).child(field)
}

pub(super) fn check(spec: &PoolSpec, diagnostics: &mut Vec<Diagnostic>) {
    let Some(config) = spec.warm_pool_config else { return };
    for (field, size) in
        [("minSize", config.min_size), ("maxGroupPreparedCapacity", config.max_group_prepared_capacity)]
    {
        let size = size.unwrap_or_default();
        diagnostics.reject_if(size < 0, build_path(field), format!("must be at least 0, not {size}"));
    }
    let has_settings = config != WarmPoolConfig::default();
    let message = "is false, so the other fields of spec.warmPoolConfig have no effect";
    diagnostics.warn_if(!config.enabled && has_settings, build_path("enabled"), message);
    let has_custom_ami = spec.aws_launch_template.as_ref().is_some_and(|template| template.specifies_image());
    let ami_type = if has_custom_ami { Some(AmiType::Custom) } else { spec.ami_type };
    diagnostics.extend(check_ami_support(config.normalize(), ami_type));
}

/// UC-11: a custom AMI has no warm pool, and Bottlerocket supports neither hibernation nor reuse.
pub fn check_ami_support(config: Option<WarmPoolConfig>, ami_type: Option<AmiType>) -> Vec<Diagnostic> {
    let (Some(config), Some(ami_type)) = (config, ami_type) else { return Vec::new() };
    let is_bottlerocket = ami_type.family() == Some(Family::Bottlerocket);
    let mut diagnostics = Vec::new();
    diagnostics.reject_if(
        ami_type == AmiType::Custom,
        build_path("enabled"),
        "EKS does not support a warm pool with a custom AMI: set it to false, or let EKS select the AMI",
    );
    diagnostics.reject_if(
        is_bottlerocket && config.pool_state == Some(WarmPoolState::Hibernated),
        build_path("poolState"),
        format!("HIBERNATED is not supported with {ami_type}: use STOPPED or RUNNING"),
    );
    diagnostics.reject_if(
        is_bottlerocket && config.reuse_on_scale_in == Some(true),
        build_path("reuseOnScaleIn"),
        format!("true is not supported with {ami_type}: set it to false"),
    );
    diagnostics
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn unsupported_settings_are_reported_on_their_field() {
        let custom_ami = json!({"ami": {"id": "ami-1"}});
        let (bottlerocket, enabled) = ("BOTTLEROCKET_x86_64", json!({"enabled": true}));
        let hibernated = json!({"enabled": true, "poolState": "HIBERNATED"});
        for (spec, expected) in [
            (json!({"warmPoolConfig": hibernated}), None),
            (json!({"warmPoolConfig": enabled, "amiType": bottlerocket}), None),
            (json!({"warmPoolConfig": {"enabled": false}, "awsLaunchTemplate": custom_ami}), None),
            (json!({"warmPoolConfig": enabled, "awsLaunchTemplate": custom_ami}), Some("enabled")),
            (json!({"warmPoolConfig": hibernated, "amiType": bottlerocket}), Some("poolState")),
            (json!({"warmPoolConfig": {"enabled": true, "minSize": -1}}), Some("minSize")),
            (json!({"warmPoolConfig": {"enabled": false, "minSize": 1}}), Some("enabled")),
        ] {
            let mut diagnostics = Vec::new();
            check(&serde_json::from_value(spec.clone()).unwrap(), &mut diagnostics);
            let fields: Vec<_> = diagnostics.into_iter().filter_map(|diagnostic| diagnostic.field).collect();
            assert_eq!(fields, Vec::from_iter(expected.map(build_path)), "{spec}");
        }
    }
}
