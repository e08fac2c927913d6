use super::*;
use crate::{
    admission::validate::validate_object,
    api::{
        diagnostic::{Diagnostic, Reason},
        kind::Kind,
    },
};

pub(super) fn validate_spec_edit(old: &Value, spec_patch: Value) -> Vec<Diagnostic> {
    validate_object(Kind::Pool, &merge(old.clone(), json!({"spec": spec_patch})), Some(old))
}

#[track_caller]
pub(super) fn assert_single(diagnostics: &[Diagnostic], reason: Reason, expected_prefix: &str) {
    let is_match =
        matches!(diagnostics, [only] if only.reason == reason && only.to_string().starts_with(expected_prefix));
    assert!(is_match, "expected {reason} {expected_prefix:?}, found {diagnostics:#?}");
}

#[test]
fn update_is_rejected_only_for_new_errors() {
    let old = build_running_pool(json!({"labels": {"a": ""}}), json!({}));
    assert_eq!(validate_spec_edit(&old, json!({"labels": {"b": "valid"}})), []);
    assert_single(&validate_spec_edit(&old, json!({"labels": {"b": ""}})), Reason::InvalidSpec, "spec.labels[b]: ");
}

#[test]
fn extension_field_requires_a_claim() {
    let pool = build_object(json!({"adopt": true}));
    assert_single(&validate_object(Kind::Pool, &pool, None), Reason::InvalidSpec, "spec.adopt: requires ekspool");
    let mislabelled = validate_object(Kind::Pool, &with_label(pool, "yes"), None);
    assert_single(&mislabelled, Reason::InvalidSpec, "metadata.labels[ekspool.dev/managed]: \"yes\"");
}

#[test]
fn eksconfig_with_node_type_cannot_be_handed_back() {
    let config = with_annotation(build_object(json!({"nodeType": "al2023"})), names::PAUSED, "ekspool");
    let (old, new) = (with_label(config.clone(), "true"), with_label(config, "false"));
    assert_single(&validate_object(Kind::EksConfig, &new, Some(&old)), Reason::InvalidSpec, "spec.nodeType: ");
}

#[test]
fn claiming_an_invalid_pool_is_admitted_with_a_warning() {
    let old = build_object(json!({"labels": {"a": ""}}));
    let diagnostics = validate_object(Kind::Pool, &with_label(old.clone(), "true"), Some(&old));
    assert_single(&diagnostics, Reason::WillStall, "stalled until this is fixed: spec.labels[a]");
    assert!(!diagnostics[0].is_error());
}

#[test]
fn take_over_annotation_must_be_a_uid() {
    let old = build_running_pool(json!({}), json!({}));
    let validate = |value: &str| {
        validate_object(Kind::Pool, &with_annotation(old.clone(), names::TAKE_OVER_FROM, value), Some(&old))
    };
    assert_eq!(validate("0b7a3c1e-5d2f-4c8a-9e61-7f3d2b1a0c94"), []);
    for value in ["", "my cluster", "a\nb"] {
        assert_single(&validate(value), Reason::InvalidSpec, "metadata.annotations[ekspool.dev/take-over-from]: ");
    }
}

#[test]
fn fields_fixed_at_creation_cannot_change() {
    let old = build_running_pool(json!({"instanceType": "m5.large", "roleName": "a"}), json!({}));
    for (name, value, reason) in [
        ("instanceType", json!("m5.xlarge"), Reason::ImmutableField),
        ("amiType", json!("BOTTLEROCKET_x86_64"), Reason::ImmutableField),
        ("capacityType", json!("spot"), Reason::ImmutableField),
        ("diskSize", json!(30), Reason::ImmutableField),
        ("subnetIDs", json!(["subnet-1"]), Reason::ImmutableField),
        ("availabilityZones", json!(["us-east-1a"]), Reason::ImmutableField),
        ("remoteAccess", json!({}), Reason::ImmutableField),
        ("roleName", json!("b"), Reason::ImmutableField),
        ("awsLaunchTemplate", json!({}), Reason::InvalidSpec),
        ("eksNodegroupName", json!("other"), Reason::InvalidSpec),
        ("eksClusterName", json!("other"), Reason::InvalidSpec),
        ("region", json!("eu-west-1"), Reason::InvalidSpec),
    ] {
        assert_single(&validate_spec_edit(&old, json!({name: value})), reason, &format!("spec.{name}: "));
    }
}

#[test]
fn equivalent_and_in_place_edits_produce_no_diagnostic() {
    let spec = json!({"instanceType": "m5.large", "subnetIDs": ["subnet-1", "subnet-2"], "roleName": "a"});
    let old = build_running_pool(spec, json!({}));
    for patch in [
        json!({"instanceType": null, "instanceTypes": ["m5.large"]}),
        json!({"subnetIDs": ["subnet-2", "subnet-1"], "capacityType": "onDemand", "roleName": null}),
        json!({"version": "1.33", "amiVersion": "1.33.1-20260101"}),
        json!({"labels": {"a": "b"}, "additionalTags": {"a": "b"}, "scaling": {"desiredSize": 5}}),
    ] {
        assert_eq!(validate_spec_edit(&old, patch.clone()), [], "{patch}");
    }
}

#[test]
fn fixed_field_can_change_before_the_nodegroup_exists() {
    let old = merge(build_running_pool(json!({"diskSize": 20}), json!({})), json!({"status": null}));
    assert_eq!(validate_spec_edit(&old, json!({"diskSize": 30})), []);
}

#[test]
fn rollout_edit_warns_with_the_node_count_and_cause() {
    let plain = build_running_pool(json!({}), json!({}));
    let byo = build_running_pool(
        json!({"awsLaunchTemplate": {"id": "lt-1", "versionNumber": 1}}),
        json!({"template": {"mode": "byo", "id": "lt-1"}}),
    );
    let managed = build_running_pool(
        json!({"awsLaunchTemplate": {}}),
        json!({"template": {"mode": "managed", "name": "demo-web", "defaults": "hardened"}}),
    );
    for (old, patch, expected_suffix) in [
        (&plain, json!({"version": "1.34"}), ": spec.version"),
        (&plain, json!({"amiVersion": "1.33.2-20260201"}), ": spec.amiVersion"),
        (&plain, json!({"version": "1.34", "rollout": {"hold": true}}), " once rollout.hold is removed"),
        (&byo, json!({"awsLaunchTemplate": {"versionNumber": 2}}), ": spec.awsLaunchTemplate.versionNumber: 1 -> 2"),
        (&managed, json!({"awsLaunchTemplate": {"rootVolume": {"size": 30}}}), ": spec.awsLaunchTemplate (volumes)"),
    ] {
        let expected = format!("this change replaces 3 nodes{expected_suffix}");
        assert_single(&validate_spec_edit(old, patch), Reason::ReplacesNodes, &expected);
    }
}

#[test]
fn following_updates_warns_if_one_may_be_available() {
    let automatic = json!({"rollout": {"amiUpdates": "Automatic"}});
    let build_outdated_pool =
        |spec| merge(build_running_pool(spec, json!({})), json!({"status": {"available": {"ami": "1.33.2-20260201"}}}));
    let pinned = json!({"amiVersion": "1.33.1-20260101"});
    let expected = "this change replaces 3 nodes: spec.rollout.amiUpdates is Automatic (AMI: 1.33.1-20260101 -> 1.33.2";
    for (old_spec, patch) in
        [(json!({}), automatic.clone()), (pinned, merge(json!({"amiVersion": null}), automatic.clone()))]
    {
        assert_single(&validate_spec_edit(&build_outdated_pool(old_spec), patch), Reason::ReplacesNodes, expected);
    }
    let current = build_running_pool(json!({}), json!({}));
    assert_eq!(validate_spec_edit(&current, automatic), []);
    assert_eq!(validate_spec_edit(&build_outdated_pool(json!({})), json!({"labels": {"a": "b"}})), []);

    let diagnostics = validate_spec_edit(&current, json!({"rollout": {"kubernetesUpdates": "Automatic"}}));
    let expected =
        "this change replaces 3 nodes: spec.rollout.kubernetesUpdates, if the EKS cluster's version is higher";
    assert_single(&diagnostics, Reason::ReplacesNodes, expected);
}

#[test]
fn removing_the_hold_warns_of_the_pending_rollout() {
    let pending = json!({"reason": "Held", "changes": ["version: 1.33 -> 1.34"]});
    let pool = build_running_pool(json!({"version": "1.34", "rollout": {"hold": true}}), json!({}));
    let old = merge(pool, json!({"status": {"pending": pending}}));
    let expected = "this change replaces 3 nodes: version: 1.33 -> 1.34";
    assert_single(&validate_spec_edit(&old, json!({"rollout": null})), Reason::ReplacesNodes, expected);
    assert_eq!(validate_spec_edit(&old, json!({"rollout": null, "version": "1.33"})), []);
}
