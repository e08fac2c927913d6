//! Writes the entries of the two webhook configurations. The chart ships them empty, so that uninstalling removes them.

use super::{
    crd_extension, early_webhook, handlers,
    state::{WebhookSettings, WebhookState},
};
use crate::{
    admission::mutate::ClaimScope,
    api::{
        extension_fields,
        kind::Kind,
        names,
        native_fields::{NativeFields, TEMPLATE_ID},
    },
    k8s::{
        client::{build_patch_params, into_json},
        installation::MANAGED_CONDITION_NAME,
        shard::MANAGED_KINDS,
        watch::watch_with_relist,
    },
    util::text::decode_base64,
};
use anyhow::Context as _;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, Patch},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};

const PEM_CERTIFICATE_END: &str = "-----END CERTIFICATE-----\n";
/// Other replicas may still serve certificates of earlier authorities.
const PREVIOUS_AUTHORITY_COUNT: usize = 2;
/// How long the API server waits for a webhook's response.
const ADMISSION_TIMEOUT_SECONDS: u32 = 10;
/// CEL: the update removes a finalizer, and either completes a deletion or changes nothing that admission reads.
///
/// It bypasses the webhooks. Otherwise a namespace that contains both a pool and the operator could never be deleted.
const FINALIZER_REMOVAL: &str = "oldObject != null \
    && size(object.metadata.?finalizers.orValue([])) < size(oldObject.metadata.?finalizers.orValue([])) \
    && ((has(oldObject.metadata.deletionTimestamp) && size(object.metadata.?finalizers.orValue([])) == 0) \
    || (object.?spec.orValue({}) == oldObject.?spec.orValue({}) \
    && object.metadata.?labels.orValue({}) == oldObject.metadata.?labels.orValue({}) \
    && object.metadata.?annotations.orValue({}) == oldObject.metadata.?annotations.orValue({})))";

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum Phase {
    Mutating,
    Validating,
}

impl Phase {
    /// The resource of this phase's webhook configuration.
    pub fn resource(self) -> ApiResource {
        match self {
            Self::Mutating => ApiResource::erase::<MutatingWebhookConfiguration>(&()),
            Self::Validating => ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
        }
    }
}

/// What the API server does with a request when the webhook is unavailable.
#[derive(serde::Serialize)]
enum FailurePolicy {
    Fail,
    Ignore,
}

struct Webhook {
    kind: Kind,
    /// Distinguishes a second webhook for the same kind.
    name_prefix: &'static str,
    operations: &'static [&'static str],
    path: &'static str,
    failure_policy: FailurePolicy,
    /// A CEL expression. `None` matches every object.
    match_condition: Option<String>,
}

/// Patches each configuration that differs from the desired one. `authority` is the PEM certificate to trust.
pub async fn register_webhooks(state: &WebhookState, authority: &[u8]) -> anyhow::Result<()> {
    let name = &state.settings.name;
    let early_name = early_webhook::format_configuration_name(name);
    let is_converted = MANAGED_KINDS.iter().any(|kind| state.crd_status.get_properties(*kind).serves_other_version);
    // The main webhook relies on the early one, which is therefore registered first and removed last.
    let mut early_result = Ok(());
    if is_converted {
        let webhooks = list_managed_webhooks(state, early_webhook::WEBHOOK_NAME_PREFIX, handlers::MUTATE_PATH);
        early_result = register_configuration(state, Phase::Mutating, &early_name, &webhooks, authority).await;
    }
    let mutate_path = if is_converted { handlers::MUTATE_CONVERTED_PATH } else { handlers::MUTATE_PATH };
    for (phase, path) in [(Phase::Validating, handlers::VALIDATE_PATH), (Phase::Mutating, mutate_path)] {
        register_configuration(state, phase, name, &list_webhooks(state, phase, path), authority).await?;
    }
    if !is_converted {
        let api = Api::all_with(state.client.0.clone(), &Phase::Mutating.resource());
        early_result = early_webhook::remove_webhooks(&api, &early_name).await;
    }
    early_result
}

async fn register_configuration(
    state: &WebhookState,
    phase: Phase,
    name: &str,
    webhooks: &[Webhook],
    authority: &[u8],
) -> anyhow::Result<()> {
    let (settings, resource) = (&state.settings, phase.resource());
    let api = Api::<DynamicObject>::all_with(state.client.0.clone(), &resource);
    let format_error = || format!("cannot update {} {name}, which the installation must create", resource.kind);
    let installed = into_json(api.get(name).await.with_context(format_error)?);
    let installed_bundle = installed["webhooks"][0]["clientConfig"]["caBundle"].as_str().unwrap_or_default();
    let ca_bundle = build_ca_bundle(&String::from_utf8_lossy(authority), installed_bundle);
    let desired = json!({
        "metadata": {"annotations": {
            names::STANDALONE_NAMESPACES: settings.standalone_namespaces.join(","),
            names::EXEMPTS_MANAGED_POOLS: settings.exempts_managed_pools.then_some("true"),
        }},
        "webhooks": Value::from_iter(webhooks.iter().map(|webhook| webhook.to_json(phase, settings, &ca_bundle))),
    });
    if !is_superset(&installed, &desired) {
        api.patch(name, &build_patch_params(), &Patch::Merge(desired)).await.with_context(format_error)?;
    }
    Ok(())
}

/// Yields each time that the configuration `name` is stored without entries, as by `kubectl replace`.
///
/// Other differences wait for the periodic refresh. During an upgrade, two releases would otherwise overwrite each
/// other's entries in a busy loop.
pub fn watch_for_emptied_configuration(client: &Client, phase: Phase, name: &str) -> BoxStream<'static, ()> {
    let api = Api::<DynamicObject>::all_with(client.clone(), &phase.resource());
    let events = watch_with_relist(api, watcher::Config::default().fields(&format!("metadata.name={name}")));
    let select_empty = move |revision: watcher::Result<DynamicObject>| {
        let is_empty = match revision {
            Ok(configuration) => configuration.data["webhooks"][0].is_null(),
            Err(error) => {
                tracing::warn!(%phase, %error, "watch of the webhook configuration failed");
                false
            }
        };
        std::future::ready(is_empty.then_some(()))
    };
    events.applied_objects().filter_map(select_empty).boxed()
}

/// The webhooks for creations and updates of pools and EKSConfigs.
fn list_managed_webhooks(state: &WebhookState, name_prefix: &'static str, path: &'static str) -> Vec<Webhook> {
    Vec::from(MANAGED_KINDS.map(|kind| {
        let policy = state.get_admission_policy(kind);
        let matches_all = kind == Kind::Pool && policy.claim_scope == ClaimScope::Everything;
        Webhook {
            kind,
            name_prefix,
            operations: &["CREATE", "UPDATE"],
            path,
            failure_policy: FailurePolicy::Fail,
            match_condition: (!matches_all).then(|| build_managed_condition(kind, &policy.native_fields)),
        }
    }))
}

fn list_webhooks(state: &WebhookState, phase: Phase, managed_path: &'static str) -> Vec<Webhook> {
    let mut webhooks = list_managed_webhooks(state, "", managed_path);
    // These fail open: an outage of the operator must not block CAPA's upgrade, Cluster API, or a deletion.
    match phase {
        Phase::Mutating => webhooks.extend([
            Webhook {
                kind: Kind::CustomResourceDefinition,
                name_prefix: "",
                operations: &["CREATE", "UPDATE"],
                path: handlers::EXTEND_CRD_PATH,
                failure_policy: FailurePolicy::Ignore,
                match_condition: Some(crd_extension::build_match_condition()),
            },
            Webhook {
                kind: Kind::MachinePool,
                name_prefix: "",
                operations: &["CREATE"],
                path: handlers::MUTATE_MACHINE_POOL_PATH,
                failure_policy: FailurePolicy::Ignore,
                // Only the MachinePool of an ekspool pool has this annotation, and only a restored one has it on CREATE.
                match_condition: Some(format!("{}.hasValue()", select_annotation("object", names::CHANGED))),
            },
        ]),
        Phase::Validating => webhooks.push(Webhook {
            kind: Kind::Pool,
            name_prefix: "deletion.",
            operations: &["DELETE"],
            path: handlers::VALIDATE_DELETION_PATH,
            failure_policy: FailurePolicy::Ignore,
            match_condition: Some(build_claimed_condition("oldObject")),
        }),
    }
    webhooks
}

impl Webhook {
    /// A null field matches an absent one in [`is_superset`].
    fn to_json(&self, phase: Phase, settings: &WebhookSettings, ca_bundle: &str) -> Value {
        let Self { kind, name_prefix, operations, path, failure_policy, match_condition } = self;
        let plural = kind.resource().plural;
        let mut client_config = match &settings.url {
            Some(url) => json!({"url": format!("{}{path}", url.to_string().trim_end_matches('/'))}),
            None => json!({
                "service": {"namespace": settings.operator_namespace, "name": settings.format_service_name(), "path": path},
            }),
        };
        client_config["caBundle"] = json!(ca_bundle);
        let rule = json!({
            "apiGroups": [kind.group()],
            "apiVersions": kind.versions(),
            "operations": operations,
            "resources": [plural],
        });
        let mut conditions = Vec::new();
        if let Some(expression) = match_condition {
            conditions.push(json!({"name": MANAGED_CONDITION_NAME, "expression": expression}));
        }
        if MANAGED_KINDS.contains(kind) && operations.contains(&"UPDATE") {
            conditions
                .push(json!({"name": "is-not-finalizer-removal", "expression": format!("!({FINALIZER_REMOVAL})")}));
        }
        let mut entry = json!({
            "name": format!("{name_prefix}{plural}.ekspool.dev"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": ADMISSION_TIMEOUT_SECONDS,
            "failurePolicy": failure_policy,
            "clientConfig": client_config,
            "rules": [rule],
            "matchConditions": (!conditions.is_empty()).then_some(conditions),
        });
        if phase == Phase::Mutating {
            // A later webhook, such as a policy engine, may set a field that the claim or the defaults depend on.
            // The early webhook runs once, because it would take a later conversion for a removal.
            let is_early = *name_prefix == early_webhook::WEBHOOK_NAME_PREFIX;
            entry["reinvocationPolicy"] = json!(if is_early { "Never" } else { "IfNeeded" });
        }
        let build_selector = |label: &str, value: &Option<String>| json!({"matchLabels": value.as_ref().map(|value| json!({label: value}))});
        if kind.is_namespaced() {
            entry["namespaceSelector"] = build_selector("kubernetes.io/metadata.name", &settings.shard.namespace);
        }
        if MANAGED_KINDS.contains(kind) {
            entry["objectSelector"] = build_selector(names::WATCH_FILTER_LABEL, &settings.shard.watch_filter);
        }
        entry
    }
}

/// Returns `authority` and the most recent ones of `installed_bundle`. Both bundles are base64.
fn build_ca_bundle(authority: &str, installed_bundle: &str) -> String {
    let installed_pem = decode_base64(installed_bundle.as_bytes()).unwrap_or_default();
    let installed_pem = String::from_utf8_lossy(&installed_pem);
    if installed_pem.contains(authority.trim()) {
        return installed_bundle.to_owned();
    }
    let previous: String = installed_pem.split_inclusive(PEM_CERTIFICATE_END).take(PREVIOUS_AUTHORITY_COUNT).collect();
    BASE64_STANDARD.encode(format!("{}\n{previous}", authority.trim()))
}

/// Whether `installed` has every value of `desired`. The API server adds defaults, and some platforms add selectors.
fn is_superset(installed: &Value, desired: &Value) -> bool {
    match (installed, desired) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, field)| is_superset(&installed[name], field)),
        (Value::Array(installed), Value::Array(desired)) => {
            installed.len() == desired.len()
                && installed.iter().zip(desired).all(|(installed, desired)| is_superset(installed, desired))
        }
        _ => installed == desired,
    }
}

/// CEL: the object is claimed, was claimed, or sets an extension field. An outage then blocks no other object.
fn build_managed_condition(kind: Kind, native_fields: &NativeFields) -> String {
    let (is_claimed, was_claimed) = (build_claimed_condition("object"), build_claimed_condition("oldObject"));
    let mut terms = vec![is_claimed, format!("(oldObject != null && ({was_claimed}))")];
    let added_fields = extension_fields::list_individually(kind).filter(|field| !native_fields.contains(field));
    terms.extend(added_fields.map(|field| field.to_cel()));
    if native_fields.contains(&TEMPLATE_ID) {
        let is_unlabelled = format!("!object.metadata.?labels[?'{}'].hasValue()", names::MANAGED_LABEL);
        let is_moved = format!("'{}' in object.metadata.?finalizers.orValue([])", names::FINALIZER);
        terms.push(format!("(oldObject == null && {is_unlabelled} && !({is_moved}) && {})", TEMPLATE_ID.to_cel()));
    }
    terms.join(" || ")
}

/// CEL: the object in `variable` has the managed label, a binding, or the CAPA pause annotation.
fn build_claimed_condition(variable: &str) -> String {
    let has_label = format!("{variable}.metadata.?labels[?'{}'].orValue('false') != 'false'", names::MANAGED_LABEL);
    let binding = select_annotation(variable, names::BINDING);
    let pause = select_annotation(variable, names::PAUSED);
    format!("{has_label} || {binding}.hasValue() || {pause}.orValue('') == '{}'", names::CAPA_PAUSE_VALUE)
}

fn select_annotation(variable: &str, name: &str) -> String {
    format!("{variable}.metadata.?annotations[?'{name}']")
}
