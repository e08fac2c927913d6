//! ekspool's CRDs compared with CAPA's, and their installation on a real API server.

use crate::environment::{
    ControlPlaneMode, EKSPOOL, EnvironmentOptions, POOL, TestEnvironment, assert_contains_all,
    cli::{CommandOutput, build_isolated_command, run_command},
    wait_until_equal,
};
use ekspool::{
    api::{crd, extension_fields, kind::Kind},
    k8s::crd_install::build_crd_api,
};
use kube::api::{DeleteParams, PostParams};
use sandbox::Crds;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const SPEC_FIELDS_POINTER: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";

/// Every node of the served schema, by dotted path.
fn list_fields(crd: &Value) -> BTreeMap<String, &Value> {
    fn collect_fields<'a>(path: String, schema: &'a Value, fields: &mut BTreeMap<String, &'a Value>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            collect_fields(format!("{path}.{name}"), field, fields);
        }
        if let Some(items) = schema.get("items") {
            collect_fields(format!("{path}[]"), items, fields);
        }
        fields.insert(path, schema);
    }
    let mut versions = crd["spec"]["versions"].as_array().unwrap().iter();
    let version = versions.find(|version| version["name"] == "v1beta2").unwrap();
    let mut fields = BTreeMap::new();
    collect_fields(String::new(), &version["schema"]["openAPIV3Schema"], &mut fields);
    fields
}

fn to_set(list: &Value) -> BTreeSet<&str> {
    list.as_array().into_iter().flatten().map(|item| item.as_str().unwrap()).collect()
}

async fn start_private_environment() -> TestEnvironment {
    TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::Private(Crds::None))).await
}

async fn run_crds_install(env: &TestEnvironment) -> CommandOutput {
    let mut command = build_isolated_command(EKSPOOL, &env.aws.endpoint());
    run_command(command.env("KUBECONFIG", env.control_plane.operator_kubeconfig()).args(["crds", "install"]), "").await
}

async fn get_pool_crd(env: &TestEnvironment) -> Value {
    json!(build_crd_api(env.client.clone()).get(&Kind::Pool.crd_name()).await.unwrap())
}

/// Returns the CRD as stored, after admission.
async fn replace_pool_crd(env: &TestEnvironment, crd: Value) -> Value {
    let (api, crd) = (build_crd_api(env.client.clone()), serde_json::from_value(crd).unwrap());
    json!(api.replace(&Kind::Pool.crd_name(), &PostParams::default(), &crd).await.unwrap())
}

#[test]
fn every_field_has_a_description_and_no_default() {
    for (path, field) in crd::KINDS.map(crd::build_own_crd).iter().flat_map(list_fields) {
        let needs_description = !path.ends_with("[]") && path != ".metadata";
        assert!(field["description"].is_string() || !needs_description, "{path} has no description");
        assert!(field["default"].is_null(), "{path} has a default");
    }
}

/// Uses CAPA's real CRDs if `UPSTREAM_CRDS` is set, and otherwise the sandbox's stand-ins.
#[tokio::test]
async fn own_definitions_accept_what_capas_do_and_list_every_extension_field() {
    let env = TestEnvironment::start().await;
    for capa_crd in env.control_plane.capa_crds() {
        let kind: Kind = capa_crd["spec"]["names"]["kind"].as_str().unwrap().parse().unwrap();
        let (own, extended) = (crd::build_own_crd(kind), crd::build_upgraded_crd(kind, &capa_crd));
        assert!(!crd::is_intact(kind, &capa_crd) && crd::is_intact(kind, &extended));
        assert!(!crd::is_own(&extended));
        assert!(
            !crd::is_outdated(kind, &capa_crd),
            "a field of CAPA's {kind} is mistaken for a legacy extension field"
        );
        assert_eq!(crd::build_upgraded_crd(kind, &extended), extended);

        let (own_fields, capa_fields, extended_fields) =
            (list_fields(&own), list_fields(&capa_crd), list_fields(&extended));
        for (path, capa_field) in &capa_fields {
            let own_field = own_fields.get(path).unwrap_or_else(|| panic!("{kind} lacks {path}"));
            assert_eq!(own_field["type"], capa_field["type"], "{path}");
            assert!(to_set(&own_field["required"]).is_subset(&to_set(&capa_field["required"])), "{path}");
            let has_capas_values = to_set(&own_field["enum"]).is_superset(&to_set(&capa_field["enum"]));
            assert!(own_field["enum"].is_null() || has_capas_values, "{path}");
            assert_eq!(extended_fields[path]["default"], capa_field["default"], "{path}");
        }
        if kind == Kind::EksConfigTemplate {
            continue;
        }
        for (path, own_field) in &own_fields {
            let Some(spec_path) = path.strip_prefix(".spec.") else { continue };
            let is_extension = capa_fields.get(path).is_none_or(|capa_field| {
                capa_field["enum"].is_array() && to_set(&capa_field["enum"]) != to_set(&own_field["enum"])
            });
            let is_listed =
                extension_fields::list_for_kind(kind).iter().any(|extension| spec_path.starts_with(extension.path()));
            assert!(is_listed || !is_extension, "{path} is an extension field that does not claim the object");
        }
    }
}

#[tokio::test]
async fn the_operator_replaces_a_schema_that_the_legacy_installer_wrote() {
    let env = start_private_environment().await;
    let current = get_pool_crd(&env).await;
    let mut documents = serde_yaml::Deserializer::from_str(include_str!("../stored_state/fixtures/crds.yaml"));
    let legacy_versions = Value::deserialize(documents.next().unwrap()).unwrap()["spec"]["versions"].take();
    let mut legacy = current.clone();
    legacy["spec"]["versions"] = legacy_versions.clone();
    assert!(replace_pool_crd(&env, legacy).await["spec"]["versions"] == legacy_versions, "admission changed the CRD");
    wait_until_equal("the current schema", true, async || get_pool_crd(&env).await["spec"] == current["spec"]).await;
}

#[tokio::test]
async fn a_rollback_installs_without_changing_the_later_releases_schema() {
    let env = start_private_environment().await;
    let mut later = get_pool_crd(&env).await;
    later["metadata"]["annotations"]["ekspool.dev/schema-release"] = json!("999.0.0");
    let spec_fields = later.pointer_mut(SPEC_FIELDS_POINTER).unwrap();
    spec_fields["laterField"] = json!({"type": "string"});
    spec_fields["awsLaunchTemplate"].as_object_mut().unwrap().remove("x-kubernetes-validations").unwrap();
    let stored = replace_pool_crd(&env, later.clone()).await;
    assert!(stored["spec"] == later["spec"], "admission changed the CRD");

    let output = run_crds_install(&env).await.assert_exit_code(0);
    assert_contains_all(&output.stdout, &[&format!("{} unchanged", Kind::Pool.crd_name())]);
    env.create_standalone_pool("web", json!({})).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(get_pool_crd(&env).await["metadata"]["generation"], stored["metadata"]["generation"]);
}

#[tokio::test]
async fn installing_over_a_terminating_crd_names_the_cause() {
    let env = start_private_environment().await;
    let metadata = json!({"finalizers": ["example.com/blocked"]});
    let spec = TestEnvironment::build_standalone_spec("web", json!({}));
    env.create(POOL, "web", json!({"metadata": metadata, "spec": spec})).await;
    let name = Kind::Pool.crd_name();
    build_crd_api(env.client.clone()).delete(&name, &DeleteParams::default()).await.unwrap();
    let output = run_crds_install(&env).await;
    assert_ne!(output.code, 0);
    assert_contains_all(&output.stderr, &[&name, "terminating", "finalizers", "ekspool crds install"]);
}
