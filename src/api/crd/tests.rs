use super::{element::list_elements, *};
use serde::Deserialize;
use serde_json::json;

const RELEASE: &str = "ekspool.dev/schema-release";
const EXTENSION: &str = "ekspool.dev/schema-extension";
const LATER_RELEASE: &str = "999.0.0";
const EARLIER_RELEASE: &str = "0.0.1";
const SPEC_POINTER: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
const IMMUTABLE_ID_RULE: &str = "self.id == oldSelf.id";

/// The output of the legacy release's `ekspool crds print`.
fn load_legacy_definition(kind: Kind) -> Value {
    let documents = serde_yaml::Deserializer::from_str(include_str!("../../../tests/stored_state/fixtures/crds.yaml"));
    let mut crds = documents.map(|document| Value::deserialize(document).unwrap());
    crds.find(|crd| crd["metadata"]["name"] == kind.crd_name()).unwrap()
}

/// A pool CRD with a field, an enum, a rule and a column of CAPA's own.
fn build_capa_crd() -> Value {
    let integer = json!({"type": "integer"});
    let spec = json!({
        "type": "object",
        "properties": {
            "capacityType": {"type": "string", "enum": ["onDemand", "spot"], "default": "onDemand"},
            "awsLaunchTemplate": {"type": "object", "properties": {"name": {"type": "string"}}},
            "scaling": {"type": "object", "properties": {"minSize": integer, "maxSize": integer}},
            "capaOnly": {"type": "string", "description": "Unknown to ekspool."},
        },
        "x-kubernetes-validations": [{"rule": "!has(self.capaOnly)"}],
    });
    let status = json!({"type": "object", "properties": {"ready": {"type": "boolean"}}});
    let version = json!({
        "name": "v1beta2",
        "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec, "status": status}}},
        "additionalPrinterColumns": [{"name": "Ready", "type": "string", "jsonPath": ".status.ready"}],
        "subresources": {"status": {}},
    });
    let mut crd = json!({"metadata": {"name": Kind::Pool.crd_name()}, "spec": {"versions": [version]}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["metadata"] = json!({"type": "object"});
    crd
}

/// What the legacy release's installer and webhook do to `crd`.
fn add_legacy_extension(mut crd: Value) -> Value {
    let legacy = load_legacy_definition(Kind::Pool);
    let own_definition_rules = ["self.minSize <= self.maxSize", "self.maxUnavailablePercentage", "self.diskSize"];
    let mut legacy_version = legacy["spec"]["versions"][0].clone();
    for pointer in ["", "/properties/scaling", "/properties/updateConfig"] {
        let pointer = format!("/schema/openAPIV3Schema/properties/spec{pointer}/x-kubernetes-validations");
        let rules = legacy_version.pointer_mut(&pointer).unwrap().as_array_mut().unwrap();
        rules.retain(|rule| !own_definition_rules.iter().any(|text| rule["rule"].as_str().unwrap().contains(text)));
    }
    for element in list_elements(&legacy_version) {
        element.insert_into(&mut crd["spec"]["versions"][0]);
    }
    crd
}

/// `base` as another release leaves it: with one more field, enum value, rule and column, and without one rule.
fn install_other_release(base: &Value, release: &str) -> Value {
    let mut crd = build_upgraded_crd(Kind::Pool, base);
    let before = list_records(&crd);
    let spec = crd.pointer_mut(SPEC_POINTER).unwrap();
    spec["properties"]["otherField"] = json!({"type": "string", "description": "From another release."});
    spec["properties"]["rollout"]["properties"]["nestedField"] = json!({"type": "string", "description": "Nested."});
    spec["properties"]["capacityType"]["enum"].as_array_mut().unwrap().push(json!("otherValue"));
    *spec["x-kubernetes-validations"].as_array_mut().unwrap().last_mut().unwrap() = json!({"rule": "otherRule"});
    let columns = crd["spec"]["versions"][0]["additionalPrinterColumns"].as_array_mut().unwrap();
    columns.push(json!({"name": "otherColumn", "type": "string", "jsonPath": ".spec.otherField"}));
    let after = list_records(&crd);
    if let Some(recorded) = crd["metadata"]["annotations"][EXTENSION].as_str() {
        let is_outermost = |record: &&String| !before.contains(record) && !record.contains("nestedField");
        let mut records: Vec<_> = recorded.lines().filter(|line| after.iter().any(|record| record == line)).collect();
        records.extend(after.iter().filter(is_outermost).map(String::as_str));
        records.sort();
        crd["metadata"]["annotations"][EXTENSION] = json!(records.join("\n"));
    }
    crd["metadata"]["annotations"][RELEASE] = json!(release);
    crd
}

fn list_records(crd: &Value) -> Vec<String> {
    list_elements(find_served_version(crd).unwrap()).iter().map(|element| element.to_record()).collect()
}

fn list_native_paths(mut crd: Value) -> Vec<&'static str> {
    crd["spec"]["names"]["kind"] = json!(Kind::Pool.to_string());
    crate::api::native_fields::NativeFields::from_crd(&crd).list_paths().into_iter().collect()
}

fn list_base_crds() -> [Value; 2] {
    [build_capa_crd(), build_own_crd(Kind::Pool)]
}

#[test]
fn the_legacy_definitions_are_recognised_as_own() {
    for kind in KINDS {
        assert!(is_own(&load_legacy_definition(kind)), "{kind}");
        assert!(build_own_crd(kind).to_string().contains("This definition is ekspool's.\""), "{kind}");
    }
}

/// A legacy replica stops reconciling when one of its fields is missing, which would stall a rolling upgrade.
#[test]
fn every_legacy_field_and_enum_value_is_still_declared() {
    for kind in KINDS {
        let (legacy, mut version) = (load_legacy_definition(kind), build_own_crd(kind)["spec"]["versions"][0].take());
        for element in list_elements(&legacy["spec"]["versions"][0]).iter().filter(|element| element.declares_data()) {
            assert!(!element.insert_into(&mut version), "{kind} lacks {}", element.to_record());
        }
    }
}

#[test]
fn the_legacy_extension_is_replaced_entirely() {
    let installed = add_legacy_extension(build_capa_crd());
    assert!(installed.to_string().contains(IMMUTABLE_ID_RULE) && is_outdated(Kind::Pool, &installed));
    let upgraded = build_upgraded_crd(Kind::Pool, &installed);
    assert_eq!(upgraded, build_upgraded_crd(Kind::Pool, &build_capa_crd()));
    assert!(!upgraded.to_string().contains(IMMUTABLE_ID_RULE));
}

#[test]
fn a_legacy_own_definition_is_replaced_entirely() {
    for kind in KINDS {
        let legacy = load_legacy_definition(kind);
        assert!(is_outdated(kind, &legacy), "{kind}");
        assert_eq!(build_upgraded_crd(kind, &legacy), build_own_crd(kind));
    }
}

#[test]
fn a_rule_that_the_legacy_webhook_restores_is_removed_by_the_next_upgrade() {
    for base in list_base_crds() {
        let current = build_upgraded_crd(Kind::Pool, &base);
        assert!(!is_outdated(Kind::Pool, &current));
        let restored = add_legacy_extension(current.clone());
        assert!(has_retired_rule(Kind::Pool, &restored) && is_outdated(Kind::Pool, &restored));
        assert_eq!(build_upgraded_crd(Kind::Pool, &restored), current);
    }
}

#[test]
fn admission_keeps_what_the_legacy_installer_writes() {
    for kind in KINDS {
        let legacy = load_legacy_definition(kind);
        assert_eq!(extend_on_admission(kind, &legacy, Some(&build_own_crd(kind))), legacy);
    }
    let current = build_upgraded_crd(Kind::Pool, &build_capa_crd());
    let requested = add_legacy_extension(current.clone());
    assert_eq!(extend_on_admission(Kind::Pool, &requested, Some(&current))["spec"], requested["spec"]);
}

#[test]
fn an_earlier_releases_elements_are_replaced() {
    for base in list_base_crds() {
        let earlier = install_other_release(&base, EARLIER_RELEASE);
        assert!(is_outdated(Kind::Pool, &earlier));
        assert_eq!(build_upgraded_crd(Kind::Pool, &earlier), build_upgraded_crd(Kind::Pool, &base));
    }
}

#[test]
fn a_later_releases_schema_is_left_unchanged() {
    for base in list_base_crds() {
        let later = install_other_release(&base, LATER_RELEASE);
        assert!(!is_outdated(Kind::Pool, &later));
        assert_eq!(build_upgraded_crd(Kind::Pool, &later), later);
        assert_eq!(extend_on_admission(Kind::Pool, &later, Some(&build_upgraded_crd(Kind::Pool, &base))), later);
    }
}

#[test]
fn a_field_that_a_later_release_removed_is_restored() {
    for base in list_base_crds() {
        let mut later = install_other_release(&base, LATER_RELEASE);
        let expected = later.clone();
        later.pointer_mut(SPEC_POINTER).unwrap()["properties"].as_object_mut().unwrap().remove("adopt");
        assert!(is_outdated(Kind::Pool, &later));
        assert_eq!(build_upgraded_crd(Kind::Pool, &later), expected);
    }
}

#[test]
fn another_build_of_the_same_version_keeps_its_fields_but_not_its_rules() {
    for base in list_base_crds() {
        let other_build = install_other_release(&base, env!("CARGO_PKG_VERSION"));
        let upgraded = build_upgraded_crd(Kind::Pool, &other_build);
        let is_kept = |name: &str| upgraded["spec"].to_string().contains(name);
        assert_eq!(["otherField", "nestedField", "otherValue"].map(is_kept), [true; 3]);
        assert_eq!(["otherRule", "otherColumn"].map(is_kept), [false; 2]);
        assert_eq!(build_upgraded_crd(Kind::Pool, &upgraded), upgraded);
        assert_eq!(extend_on_admission(Kind::Pool, &upgraded, Some(&other_build)), upgraded);
    }
}

#[test]
fn capas_upgrade_keeps_a_later_releases_extension() {
    let later = install_other_release(&build_capa_crd(), LATER_RELEASE);
    assert_eq!(extend_on_admission(Kind::Pool, &build_capa_crd(), Some(&later)), later);
}

#[test]
fn a_field_that_capa_comes_to_declare_is_no_longer_ekspools() {
    let stored = build_upgraded_crd(Kind::Pool, &build_capa_crd());
    let (id_pointer, id_record) = ("/properties/awsLaunchTemplate/properties", "field .spec.awsLaunchTemplate.id ");
    assert!(stored["metadata"]["annotations"][EXTENSION].as_str().unwrap().contains(id_record));

    // `kubectl apply` keeps the annotations.
    let mut requested = build_capa_crd();
    requested["metadata"] = stored["metadata"].clone();
    let native_id = json!({"type": "string", "description": "CAPA's own id."});
    requested.pointer_mut(&format!("{SPEC_POINTER}{id_pointer}")).unwrap()["id"] = native_id.clone();
    assert!(!is_outdated(Kind::Pool, &requested));
    for extended in
        [extend_on_admission(Kind::Pool, &requested, Some(&stored)), build_upgraded_crd(Kind::Pool, &requested)]
    {
        assert!(is_intact(Kind::Pool, &extended));
        assert_eq!(extended.pointer(&format!("{SPEC_POINTER}{id_pointer}/id")), Some(&native_id));
        assert!(!extended["metadata"]["annotations"][EXTENSION].as_str().unwrap().contains(id_record));
        let has_rule = |message: &str| extended["spec"].to_string().contains(message);
        assert!(has_rule("follow requires id") && !has_rule("rootVolume cannot be set together with id"));
        assert_eq!(list_native_paths(extended), ["awsLaunchTemplate.id"]);
    }
    let stripped = json!({"spec": stored["spec"]});
    for crd in [stored, stripped, build_own_crd(Kind::Pool)] {
        assert_eq!(list_native_paths(crd), [""; 0]);
    }
}

#[test]
fn a_crd_without_the_served_version_is_left_unchanged() {
    let mut crd = build_capa_crd();
    crd["spec"]["versions"][0]["name"] = json!("v1beta1");
    assert_eq!(build_upgraded_crd(Kind::Pool, &crd), crd);
    assert!(!is_intact(Kind::Pool, &crd) && !is_outdated(Kind::Pool, &crd));
}
