use super::*;
use crate::{
    admission::mutate::{ClaimScope, mutate_object},
    api::kind::Kind,
};

fn mutate_pool(object: &Value, old: Option<&Value>) -> Value {
    mutate_object(Kind::Pool, object, old, ClaimScope::OnRequest)
}

#[test]
fn claim_depends_on_scope_operation_and_extension_fields() {
    let (plain, extended) = (build_object(json!({})), build_object(json!({"adopt": true})));
    let declined = with_label(plain.clone(), "false");
    for (kind, object, is_update, scope, expected_label) in [
        (Kind::Pool, &plain, false, ClaimScope::OnRequest, None),
        (Kind::Pool, &extended, false, ClaimScope::OnRequest, Some("true")),
        (Kind::Pool, &extended, true, ClaimScope::OnRequest, None),
        (Kind::Pool, &plain, true, ClaimScope::Everything, Some("true")),
        (Kind::Pool, &declined, false, ClaimScope::Everything, Some("false")),
        (Kind::EksConfig, &plain, false, ClaimScope::Everything, None),
    ] {
        let mutated = mutate_object(kind, object, is_update.then_some(object), scope);
        assert_eq!(mutated["metadata"]["labels"][names::MANAGED_LABEL].as_str(), expected_label, "{scope:?} {object}");
    }
}

#[test]
fn new_pool_gets_defaults_and_the_capa_pause_annotation() {
    let pool = mutate_pool(&build_object(json!({"adopt": true})), None);
    let expected_spec =
        json!({"adopt": true, "eksNodegroupName": "default_web", "updateConfig": {"maxUnavailable": 1}});
    assert_eq!(pool["spec"], expected_spec);
    assert_eq!(get_annotation(&pool, names::PAUSED), Some("ekspool"));
    assert_eq!(get_annotation(&pool, names::EXTENSION_FIELDS), Some("adopt,"));
    assert_eq!(mutate_pool(&pool, Some(&pool)), pool);
}

#[test]
fn standalone_pool_is_paused_for_capa_when_it_gains_a_machine_pool_owner() {
    let standalone = mutate_pool(&build_object(json!({"eksClusterName": "demo"})), None);
    assert_eq!(get_annotation(&standalone, names::PAUSED), None);
    let owned =
        merge(standalone.clone(), json!({"metadata": {"ownerReferences": [build_machine_pool_reference("a")]}}));
    assert_eq!(get_annotation(&mutate_pool(&owned, Some(&standalone)), names::PAUSED), Some("ekspool"));
}

#[test]
fn user_pause_annotation_is_not_overwritten() {
    let pool = with_annotation(build_object(json!({"adopt": true})), names::PAUSED, "");
    assert_eq!(get_annotation(&mutate_pool(&pool, None), names::PAUSED), Some(""));
}

#[test]
fn eksconfig_is_paused_for_capa_only_with_node_type() {
    for (spec, expected) in [(json!({"nodeType": "al2023"}), Some("ekspool")), (json!({}), None)] {
        let config = with_label(build_object(spec), "true");
        let mutated = mutate_object(Kind::EksConfig, &config, None, ClaimScope::OnRequest);
        assert_eq!(get_annotation(&mutated, names::PAUSED), expected);
    }
}

#[test]
fn replace_restores_the_dropped_metadata_and_controller_fields() {
    let pool = build_running_pool(json!({"roleName": "nodes", "providerIDList": ["aws:///a/i-1"]}), json!({}));
    let old = mutate_pool(&pool, Some(&pool));
    let manifest = build_object(json!({"eksClusterName": "demo", "eksNodegroupName": "web"}));
    let replaced = mutate_pool(&manifest, Some(&old));
    assert_eq!((&replaced["metadata"], &replaced["spec"]), (&old["metadata"], &old["spec"]));
}

#[test]
fn finalizer_can_be_removed_explicitly() {
    let old = build_running_pool(json!({}), json!({}));
    let new = merge(old.clone(), json!({"metadata": {"finalizers": null}}));
    assert_eq!(mutate_pool(&new, Some(&old))["metadata"]["finalizers"], Value::Null);
}

#[test]
fn pruned_extension_field_stays_recorded_and_a_removed_one_does_not() {
    let stored = mutate_pool(&build_object(json!({"adopt": true})), None);
    let without_field = merge(stored.clone(), json!({"spec": {"adopt": null}}));
    assert_eq!(get_annotation(&mutate_pool(&without_field, Some(&stored)), names::EXTENSION_FIELDS), None);
    let after_pruning = mutate_pool(&without_field, Some(&without_field));
    assert_eq!(get_annotation(&after_pruning, names::EXTENSION_FIELDS), Some("adopt,"));
}

#[test]
fn claiming_a_capa_pool_records_its_previous_spec() {
    let spec = json!({"diskSize": 20, "providerIDList": ["aws:///a/i-1"]});
    let old = merge(build_object(spec), json!({"metadata": {"finalizers": [names::FINALIZER]}}));
    let new = with_label(merge(old.clone(), json!({"spec": {"diskSize": 30}})), "true");
    assert_eq!(get_annotation(&mutate_pool(&new, Some(&old)), names::BASELINE), Some(r#"{"diskSize":20}"#));
}

#[test]
fn adding_the_percentage_removes_the_default_max_unavailable() {
    let old = mutate_pool(&build_object(json!({"adopt": true})), None);
    let new = merge(old.clone(), json!({"spec": {"updateConfig": {"maxUnavailablePercentage": 25}}}));
    assert_eq!(mutate_pool(&new, Some(&old))["spec"]["updateConfig"], json!({"maxUnavailablePercentage": 25}));
}

#[test]
fn malformed_and_moving_objects_are_not_mutated() {
    for object in [
        build_object(json!("text")),
        json!({"metadata": {"annotations": []}, "spec": {"adopt": true}}),
        with_annotation(build_object(json!({"adopt": true})), names::DELETE_FOR_MOVE, ""),
    ] {
        assert_eq!(mutate_object(Kind::Pool, &object, None, ClaimScope::Everything), object);
    }
}
