//! Mocks of CAPA's defaulting, validating and conversion webhooks for pools, served over HTTPS on loopback.

use crate::environment::{POOL, merge_json};
use axum::{Json, Router, extract::State, routing::post};
use axum_server::tls_rustls::RustlsConfig;
use base64::{Engine, prelude::BASE64_STANDARD};
use sandbox::{ControlPlane, host::BackgroundRuntime};
use serde_json::{Value, json};
use std::{net::TcpListener, sync::Arc};

pub const MUTATING_CONFIGURATION: &str = "mutatingwebhookconfiguration/capa-mutating-webhook-configuration";
pub const VALIDATING_CONFIGURATION: &str = "validatingwebhookconfiguration/capa-validating-webhook-configuration";
const IMMUTABLE_FIELDS: [&str; 4] = ["subnetIDs", "amiType", "capacityType", "diskSize"];

pub struct MockWebhooks {
    url: String,
    ca_bundle: String,
    _background: BackgroundRuntime,
}

/// The schema of each top-level field in CAPA's CRD. It stands for the Go type that the webhooks decode into.
type FieldSchemas = Arc<Value>;

impl MockWebhooks {
    /// `capa_crd` is the pool CRD of the mocked release, without ekspool's extension.
    pub async fn start(capa_crd: &Value) -> Self {
        let schemas = Arc::new(get_version(capa_crd)["schema"]["openAPIV3Schema"]["properties"].clone());
        let router = Router::new()
            .route("/default", post(set_defaults))
            .route("/validate", post(validate_pool))
            .route("/convert", post(convert_pools))
            .with_state(schemas);
        let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let (certificate, key) = (certified.cert.pem(), certified.signing_key.serialize_pem());
        let tls = RustlsConfig::from_pem(certificate.clone().into_bytes(), key.into_bytes()).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let background = BackgroundRuntime::start("capa-webhooks").unwrap();
        background.spawn(async move {
            axum_server::from_tcp_rustls(listener, tls).unwrap().serve(router.into_make_service()).await.unwrap();
        });
        Self { url, ca_bundle: BASE64_STANDARD.encode(certificate), _background: background }
    }

    pub fn build_client_config(&self, path: &str) -> Value {
        json!({"url": format!("{}{path}", self.url), "caBundle": self.ca_bundle})
    }

    /// Deletes and creates both configurations, as `clusterctl upgrade` does.
    pub async fn register(&self, control_plane: &ControlPlane, api_version: &str, object_selector: Value) {
        for (kind, configuration, action) in [
            ("MutatingWebhookConfiguration", MUTATING_CONFIGURATION, "default"),
            ("ValidatingWebhookConfiguration", VALIDATING_CONFIGURATION, "validate"),
        ] {
            let build_webhook = |singular: &str| {
                json!({
                    "name": format!("{action}.{singular}.{}", POOL.group),
                    "admissionReviewVersions": ["v1"],
                    "sideEffects": "None",
                    "matchPolicy": "Equivalent",
                    "clientConfig": self.build_client_config(&format!("/{action}")),
                    "objectSelector": object_selector,
                    "rules": [{
                        "apiGroups": [POOL.group],
                        "apiVersions": [api_version],
                        "operations": ["CREATE", "UPDATE"],
                        "resources": [format!("{singular}s")],
                    }],
                })
            };
            let manifest = json!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": kind,
                "metadata": {"name": configuration.split_once('/').unwrap().1},
                "webhooks": [build_webhook("awsmanagedmachinepool"), build_webhook("awsmachinepool")],
            });
            let output =
                control_plane.run_kubectl(&["replace", "--force", "--filename=-"], &manifest.to_string()).await;
            output.unwrap().into_stdout().unwrap();
        }
    }
}

/// CAPA's pool CRD, as the sandbox installs it.
pub fn get_capa_pool_crd(control_plane: &ControlPlane) -> Value {
    control_plane.capa_crds().into_iter().find(|crd| crd["spec"]["names"]["kind"] == POOL.name).unwrap()
}

/// The `v1beta2` entry of a CRD's versions.
pub fn get_version(crd: &Value) -> &Value {
    crd["spec"]["versions"].as_array().unwrap().iter().find(|version| version["name"] == POOL.version).unwrap()
}

fn build_review_response(review: &Value, response: Value) -> Json<Value> {
    let response = merge_json(response, json!({"uid": review["request"]["uid"]}));
    Json(json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}))
}

async fn set_defaults(Json(review): Json<Value>) -> Json<Value> {
    let pool = &review["request"]["object"];
    let mut defaults = json!({"spec": {}});
    if pool["spec"]["updateConfig"].is_null() {
        defaults["spec"]["updateConfig"] = json!({"maxUnavailable": 1});
    }
    // Go serializes this struct even if it is empty.
    if pool["spec"]["awsLaunchTemplate"].is_object() {
        defaults["spec"]["awsLaunchTemplate"] = json!({"ami": {}});
    }
    let patch = json!(json_patch::diff(pool, &merge_json(pool.clone(), defaults)));
    let patch = BASE64_STANDARD.encode(patch.to_string());
    build_review_response(&review, json!({"allowed": true, "patchType": "JSONPatch", "patch": patch}))
}

async fn validate_pool(State(schemas): State<FieldSchemas>, Json(review): Json<Value>) -> Json<Value> {
    let (old_spec, spec) = (&review["request"]["oldObject"]["spec"], &review["request"]["object"]["spec"]);
    let mut errors = Vec::new();
    if !old_spec.is_null() {
        let edited_fields = IMMUTABLE_FIELDS.iter().filter(|&&field| old_spec[field] != spec[field]);
        errors.extend(edited_fields.map(|field| format!("spec.{field}: field is immutable")));
        let has_native_id = schemas["spec"]["properties"]["awsLaunchTemplate"]["properties"]["id"].is_object();
        let template = &spec["awsLaunchTemplate"];
        if has_native_id && template["id"].is_string() && template["versionNumber"].is_null() {
            errors.push("spec.awsLaunchTemplate.versionNumber: is required with id".to_owned());
        }
    }
    let status = (!errors.is_empty()).then(|| json!({"code": 422, "message": errors.join("; ")}));
    build_review_response(&review, json!({"allowed": errors.is_empty(), "status": status}))
}

/// Keeps the metadata and CAPA's own fields.
async fn convert_pools(State(schemas): State<FieldSchemas>, Json(review): Json<Value>) -> Json<Value> {
    let mut pools = review["request"]["objects"].as_array().unwrap().clone();
    for pool in &mut pools {
        pool["apiVersion"] = review["request"]["desiredAPIVersion"].clone();
        for name in ["spec", "status"] {
            if let Some(field) = pool.get_mut(name) {
                remove_unknown_fields(field, &schemas[name]);
            }
        }
    }
    build_review_response(&review, json!({"result": {"status": "Success"}, "convertedObjects": pools}))
}

fn remove_unknown_fields(value: &mut Value, schema: &Value) {
    match (value, schema["properties"].as_object()) {
        (Value::Object(fields), Some(known_fields)) => {
            fields.retain(|name, _| known_fields.contains_key(name));
            fields.iter_mut().for_each(|(name, field)| remove_unknown_fields(field, &known_fields[name]));
        }
        (Value::Array(items), _) => items.iter_mut().for_each(|item| remove_unknown_fields(item, &schema["items"])),
        _ => {}
    }
}
