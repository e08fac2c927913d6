//! The rules that admission applies only to new values.

use super::*;
use crate::{
    admission::validate::validate_object,
    api::{
        diagnostic::{Diagnostic, Reason},
        kind::Kind,
        object::Pool,
    },
    validation::check_pool,
};
use validate::{assert_single, validate_spec_edit};

#[test]
fn launch_settings_reject_a_new_value_and_not_a_stored_one() {
    let build_flags =
        |flags: Value| json!({"awsLaunchTemplate": {"userData": {"nodeConfig": {"kubelet": {"flags": flags}}}}});
    let reserved_label = "--node-labels=node-role.kubernetes.io/a=b";
    let bottlerocket =
        json!({"awsLaunchTemplate": {"userData": {"bottlerocket": "settings.kubernetes.max-pods = '1'"}}});
    let managed = json!({"template": {"mode": "managed", "name": "demo-web", "defaults": "hardened"}});
    for (spec, field) in [
        (build_flags(json!([reserved_label])), "awsLaunchTemplate.userData.nodeConfig.kubelet.flags"),
        (bottlerocket, "awsLaunchTemplate.userData.bottlerocket.settings.kubernetes.max-pods"),
        (json!({"updateConfig": {"maxUnavailable": 9}}), "updateConfig.maxUnavailable"),
        (json!({"version": "1.35", "amiVersion": "1.34.2-20260101"}), "amiVersion"),
        (json!({"version": "1.35", "amiVersion": "1.34-2026.01.01"}), "amiVersion"),
    ] {
        let base = json!({"eksClusterName": "demo", "scaling": {"maxSize": 5}, "awsLaunchTemplate": {}});
        let spec = merge(base.clone(), spec);
        let created = validate_object(Kind::Pool, &with_label(build_object(spec.clone()), "true"), None);
        assert_single(&created, Reason::InvalidSpec, &format!("spec.{field}: "));
        let edited = validate_spec_edit(&build_running_pool(base, managed.clone()), spec.clone());
        assert_eq!(edited.iter().filter(|diagnostic| diagnostic.is_error()).count(), 1, "{edited:?}");

        let stored = build_running_pool(spec, managed.clone());
        assert_eq!(check_pool(&Pool::from_json(Kind::Pool, &stored)), []);
        assert_eq!(validate_spec_edit(&stored, json!({"labels": {"a": "b"}})), []);
    }
    let stored = build_running_pool(build_flags(json!([reserved_label])), managed);
    let diagnostics = validate_spec_edit(&stored, build_flags(json!(["--v=2", reserved_label])));
    assert!(!diagnostics.iter().any(Diagnostic::is_error), "{diagnostics:?}");
    let bottlerocket_release = json!({"eksClusterName": "demo", "version": "1.35", "amiVersion": "1.30.0-ca9b9399"});
    assert_eq!(validate_object(Kind::Pool, &with_label(build_object(bottlerocket_release), "true"), None), []);
}

#[test]
fn reserved_label_is_rejected_unless_the_ami_is_custom() {
    let binding = json!({"template": {"mode": "byo", "id": "lt-1"}});
    let pool = build_running_pool(json!({"awsLaunchTemplate": {"id": "lt-1"}}), binding);
    for (ami_type, reason) in [("AL2023_x86_64_STANDARD", Reason::InvalidSpec), ("CUSTOM", Reason::NoEffect)] {
        let old = merge(pool.clone(), json!({"status": {"nodegroup": {"amiType": ami_type}}}));
        let diagnostics = validate_spec_edit(&old, json!({"labels": {"node-role.kubernetes.io/a": "b"}}));
        assert_single(&diagnostics, reason, "spec.labels[node-role.kubernetes.io/a]: ");
    }
}

/// Comparing each pair of diagnostics would take minutes at this size.
#[test]
fn one_new_error_is_found_among_many_existing_ones() {
    let labels: Value = (0..50_000).map(|index| (format!("key-{index}"), "")).collect();
    let old = build_running_pool(json!({"labels": labels}), json!({}));
    assert_single(&validate_spec_edit(&old, json!({"labels": {"b": ""}})), Reason::InvalidSpec, "spec.labels[b]: ");
}
