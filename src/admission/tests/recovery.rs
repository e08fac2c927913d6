use super::{build_object, get_annotation, merge, with_annotation, with_label};
use crate::{
    admission::{
        mutate::ClaimScope,
        policy::AdmissionPolicy,
        recovery::RequestIntegrity::{self, Intact, MayLackFields},
    },
    api::{
        extension_values::RecordState,
        kind::Kind,
        meta::{LAST_APPLIED, Meta},
        names,
        native_fields::NativeFields,
        object::Pool,
    },
};
use serde_json::{Value, json};

fn build_policy(kind: Kind, native_fields: NativeFields) -> AdmissionPolicy {
    AdmissionPolicy { kind, claim_scope: ClaimScope::OnRequest, native_fields }
}

fn admit_pool(object: &Value, old: Option<&Value>, integrity: RequestIntegrity) -> Value {
    build_policy(Kind::Pool, NativeFields::default()).mutate_object(object, old, integrity)
}

fn with_managed_spec(object: Value, fields: Value) -> Value {
    merge(object, json!({"metadata": {"managedFields": [{"manager": "user", "fieldsV1": {"f:spec": fields}}]}}))
}

/// A stored pool with three extension fields, of which `adopt` has no field manager.
fn build_stored_pool() -> Value {
    let spec = json!({"adopt": true, "deletionPolicy": "Retain", "awsLaunchTemplate": {"id": "lt-1"}});
    let pool = with_annotation(build_object(spec.clone()), LAST_APPLIED, json!({"spec": spec}).to_string());
    let managed_fields = json!({"f:deletionPolicy": {}, "f:awsLaunchTemplate": {"f:id": {}}});
    admit_pool(&with_managed_spec(pool, managed_fields), None, Intact)
}

fn erase_fields(pool: &Value) -> Value {
    merge(pool.clone(), json!({"spec": {"adopt": null, "deletionPolicy": null, "awsLaunchTemplate": {"id": null}}}))
}

fn get_state(pool: &Value) -> RecordState {
    RecordState::from_object(Kind::Pool, pool)
}

#[test]
fn erased_fields_are_restored_and_an_unchanged_pool_is_not_modified() {
    let stored = build_stored_pool();
    assert_eq!(
        get_annotation(&stored, names::EXTENSION_VALUES),
        Some(
            r#"{"adopt":{"value":true,"managed":false},"awsLaunchTemplate.id":{"value":"lt-1","managed":true},"deletionPolicy":{"value":"Retain","managed":true}}"#
        )
    );
    let erased = erase_fields(&stored);
    assert_eq!((get_state(&stored), get_state(&erased)), (RecordState::Current, RecordState::Restorable));
    for integrity in [Intact, MayLackFields] {
        assert_eq!(admit_pool(&stored, Some(&stored), integrity), stored);
        assert_eq!(admit_pool(&erased, Some(&erased), integrity), stored);
    }
    let edited = admit_pool(&merge(erased.clone(), json!({"spec": {"adopt": false}})), Some(&erased), Intact);
    assert_eq!(edited["spec"], merge(stored["spec"].clone(), json!({"adopt": false})));
    let scaled = merge(stored, json!({"spec": {"scaling": {"desiredSize": 3}}}));
    assert_eq!(get_state(&scaled), RecordState::Outdated);
    assert_eq!(get_state(&admit_pool(&scaled, Some(&scaled), Intact)), RecordState::Current);
}

#[test]
fn removal_is_not_undone() {
    let stored = build_stored_pool();
    let erased = erase_fields(&stored);
    let removed = merge(stored.clone(), json!({"spec": {"deletionPolicy": null}}));
    let drop_manager = |pool: &Value| with_managed_spec(pool.clone(), json!({"f:awsLaunchTemplate": {"f:id": {}}}));
    let unseen_removal = drop_manager(&removed);
    let manifest = json!({"spec": removed["spec"]});
    let replacement = build_object(removed["spec"].clone());
    for (method, request, old) in [
        ("an edit", removed.clone(), &stored),
        ("an edit that passed no webhook", unseen_removal.clone(), &unseen_removal),
        ("server-side apply after an erasure", drop_manager(&erased), &erased),
        ("apply after an erasure", with_annotation(erased.clone(), LAST_APPLIED, manifest.to_string()), &erased),
        ("replace after an erasure", replacement, &erased),
    ] {
        let admitted = admit_pool(&request, Some(old), Intact);
        assert_eq!(admitted["spec"], removed["spec"], "{method}");
        assert_eq!(get_annotation(&admitted, names::EXTENSION_FIELDS), Some("adopt,awsLaunchTemplate.id,"), "{method}");
        assert_eq!(admit_pool(&admitted, Some(old), Intact), admitted, "the reinvocation after {method}");
    }
    let without_template = merge(erased.clone(), json!({"spec": {"awsLaunchTemplate": null}}));
    assert!(admit_pool(&without_template, Some(&erased), Intact)["spec"]["awsLaunchTemplate"].is_null());
}

#[test]
fn export_is_completed_only_if_the_request_can_have_lost_fields() {
    let stored = build_stored_pool();
    let export = with_managed_spec(erase_fields(&stored), json!({"f:awsLaunchTemplate": {}}));
    assert_eq!(admit_pool(&export, None, MayLackFields)["spec"], stored["spec"]);
    assert_eq!(admit_pool(&export, None, Intact)["spec"], export["spec"]);
}

#[test]
fn values_that_may_be_outdated_or_invalid_are_not_restored() {
    let stored = build_stored_pool();
    let paths = "adopt,awsLaunchTemplate.id,deletionPolicy";
    // Release 0.1.0 rewrites the list without the trailing comma, and leaves the values as they are.
    let after_rollback = with_annotation(stored.clone(), names::EXTENSION_FIELDS, paths);
    assert_eq!(get_state(&after_rollback), RecordState::Absent);
    assert_eq!(admit_pool(&after_rollback, Some(&after_rollback), Intact), stored);

    let unparsable = with_annotation(stored.clone(), names::EXTENSION_VALUES, "{");
    let foreign_path = with_annotation(stored, names::EXTENSION_VALUES, r#"{"roleName":{"value":"admin"}}"#);
    for pool in [after_rollback, unparsable, foreign_path] {
        let erased = erase_fields(&pool);
        let admitted = admit_pool(&erased, Some(&erased), Intact);
        assert_eq!(admitted["spec"], erased["spec"]);
        assert_eq!(Pool::from_json(Kind::Pool, &admitted).find_lost_extension_fields().join(","), paths);
        assert_eq!(get_state(&admitted), RecordState::Current);
    }
}

#[test]
fn annotations_stay_within_the_limit_and_user_data_stays_out_of_the_cache() {
    // The second script fits into the manifest's annotation, but not into both.
    for (script_length, is_recorded) in [(16 << 10, true), (150 << 10, false)] {
        let template = json!({"userData": {"script": format!("secret{}", "x".repeat(script_length))}});
        let spec = json!({"deletionPolicy": "Retain", "awsLaunchTemplate": template});
        let request = with_annotation(build_object(spec.clone()), LAST_APPLIED, json!({"spec": spec}).to_string());
        let stored = admit_pool(&request, None, Intact);
        assert!(stored["metadata"]["annotations"].to_string().len() < 256 << 10);
        assert!(!format!("{:?}", Meta::from_json(&stored)).contains("secret"));
        assert_eq!(get_state(&stored), RecordState::Current);

        let erased = merge(stored, json!({"spec": {"deletionPolicy": null, "awsLaunchTemplate": {"userData": null}}}));
        let restored = Pool::from_json(Kind::Pool, &admit_pool(&erased, Some(&erased), Intact));
        let expected_lost: &[&str] = if is_recorded { &[] } else { &["awsLaunchTemplate.userData"] };
        assert_eq!(restored.find_lost_extension_fields(), expected_lost);
    }
}

#[test]
fn no_field_manager_keeps_another_api_version() {
    let build_manager = |operation: &str, version: &str| {
        let api_version = Kind::Pool.resource_at(version).api_version;
        json!({"operation": operation, "apiVersion": api_version})
    };
    let managers =
        [build_manager("Apply", "v1beta3"), build_manager("Update", "v1beta3"), build_manager("Update", "v1beta2")];
    let pool = merge(build_object(json!({"adopt": true})), json!({"metadata": {"managedFields": managers}}));
    let expected = json!([build_manager("Apply", "v1beta2"), build_manager("Update", "v1beta2")]);
    assert_eq!(admit_pool(&pool, None, Intact)["metadata"]["managedFields"], expected);
}

#[test]
fn eksconfig_fields_are_restored() {
    let policy = build_policy(Kind::EksConfig, NativeFields::default());
    let stored = policy.mutate_object(&build_object(json!({"nodeType": "al2023"})), None, Intact);
    let erased = merge(stored.clone(), json!({"spec": null}));
    assert_eq!(policy.mutate_object(&erased, Some(&erased), MayLackFields), stored);
}

#[test]
fn native_field_claims_only_a_new_pool_with_an_id() {
    let spec_fields = json!({
        "awsLaunchTemplate": {"properties": {"id": {"type": "string"}}},
        "amiType": {"enum": ["WINDOWS_CORE_2025_x86_64"]},
    });
    let schema = json!({"openAPIV3Schema": {"properties": {"spec": {"properties": spec_fields}}}});
    let versions = json!([{"name": "v1beta2", "schema": schema}]);
    let crd = json!({"spec": {"names": {"kind": Kind::Pool.to_string()}, "versions": versions}});
    let policy = build_policy(Kind::Pool, NativeFields::from_crd(&crd));
    let with_id = build_object(json!({"awsLaunchTemplate": {"id": "lt-1"}}));
    let moved = merge(with_id.clone(), json!({"metadata": {"finalizers": [names::FINALIZER]}}));
    for (request, is_claimed) in [
        (with_id.clone(), true),
        (with_label(with_id.clone(), "false"), false),
        (moved, false),
        (build_object(json!({"amiType": "WINDOWS_CORE_2025_x86_64"})), false),
        (build_object(json!({"amiType": "WINDOWS_FULL_2025_x86_64"})), true),
    ] {
        let admitted = policy.mutate_object(&request, None, Intact);
        assert_eq!(Meta::from_json(&admitted).is_claimed(), is_claimed, "{request}");
        assert!(is_claimed || policy.validate_object(&admitted, None).is_empty(), "{request}");
    }
    let declined = merge(with_label(with_id, "false"), json!({"spec": {"adopt": true}}));
    let fields: Vec<_> = policy.validate_object(&declined, None).into_iter().filter_map(|error| error.field).collect();
    assert_eq!(fields, ["spec.adopt".into()]);
}
