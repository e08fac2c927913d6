//! The HTTP routes, and the handler of each webhook.

use super::{
    crd_extension, related_objects,
    review::{Decision, Request},
    state::WebhookState,
};
use crate::{
    admission::{
        deletion, edits,
        recovery::{self, RequestIntegrity},
        restore, rollout_warning, validate,
    },
    api::{
        crd,
        diagnostic::Diagnostic,
        kind::Kind,
        object::{EksConfig, Meta, Pool},
        parents::MachineOwner,
    },
    k8s::shard::MANAGED_KINDS,
    resolve::identity,
    util::json::is_blank,
};
use anyhow::Context as _;
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    routing::post,
};
use kube::{api::DynamicObject, core::admission::AdmissionReview};
use serde_json::Value;
use std::{sync::Arc, time::Instant};

pub const MUTATE_PATH: &str = "/mutate";
pub const MUTATE_CONVERTED_PATH: &str = "/mutate-converted";
pub const VALIDATE_PATH: &str = "/validate";
pub const VALIDATE_DELETION_PATH: &str = "/validate-deletion";
pub const MUTATE_MACHINE_POOL_PATH: &str = "/mutate-machine-pool";
pub const EXTEND_CRD_PATH: &str = "/extend-crd";
/// Two objects of the largest size that the API server accepts.
const MAX_BODY_BYTES: usize = 7 << 20;

type Review = AdmissionReview<DynamicObject>;

pub fn build_router(state: Arc<WebhookState>) -> Router {
    macro_rules! post_review {
        ($handler:ident) => {
            post(async |State(state): State<Arc<WebhookState>>, Json(review): Json<Review>| {
                handle_review(&state, review, $handler).await
            })
        };
    }
    Router::new()
        .route(MUTATE_PATH, post_review!(mutate_managed_object))
        .route(MUTATE_CONVERTED_PATH, post_review!(mutate_converted_object))
        .route(VALIDATE_PATH, post_review!(validate_managed_object))
        .route(VALIDATE_DELETION_PATH, post_review!(validate_pool_deletion))
        .route(MUTATE_MACHINE_POOL_PATH, post_review!(mutate_machine_pool))
        .route(EXTEND_CRD_PATH, post_review!(extend_crd))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(state)
}

/// A failed read becomes an HTTP error, so that the webhook's `failurePolicy` decides the request.
async fn handle_review(
    state: &WebhookState,
    review: Review,
    handler: impl AsyncFn(&WebhookState, &Request) -> anyhow::Result<Decision>,
) -> Result<Json<Review>, (StatusCode, String)> {
    let started_at = Instant::now();
    let mut admission_request =
        review.request.ok_or((StatusCode::BAD_REQUEST, "the AdmissionReview has no request".to_owned()))?;
    admission_request.types = review.types;
    let request = Request::from(&admission_request);
    let read_timeout = state.settings.read_timeout;
    let response = tokio::time::timeout(read_timeout, handler(state, &request))
        .await
        .with_context(|| format!("reading related objects timed out after {read_timeout:?}"))
        .flatten()
        .and_then(|decision| decision.into_response(&admission_request, &request.object));
    state.metrics.admission_duration.observe(started_at.elapsed().as_secs_f64());
    response.map(|response| Json(response.into_review())).map_err(|error| {
        let (kind, error) = (&admission_request.kind.kind, format!("{error:#}"));
        tracing::warn!(kind, namespace = request.namespace, name = admission_request.name, error, "admission failed");
        (StatusCode::INTERNAL_SERVER_ERROR, error)
    })
}

fn get_managed_kind(request: &Request) -> Option<Kind> {
    request.kind.filter(|kind| MANAGED_KINDS.contains(kind))
}

async fn mutate_managed_object(state: &WebhookState, request: &Request) -> anyhow::Result<Decision> {
    let Some(kind) = get_managed_kind(request) else { return Ok(Decision::default()) };
    mutate_and_validate(state, request, kind, &request.object).await
}

/// Follows the early webhook, which has recorded the request's extension fields. A conversion may have erased them since.
async fn mutate_converted_object(state: &WebhookState, request: &Request) -> anyhow::Result<Decision> {
    let Some(kind) = get_managed_kind(request) else { return Ok(Decision::default()) };
    mutate_and_validate(state, request, kind, &recovery::restore_recorded_fields(kind, &request.object)).await
}

/// Also rejects: the CRD's own rules run between the two phases, and would hide the other errors.
async fn mutate_and_validate(
    state: &WebhookState,
    request: &Request,
    kind: Kind,
    object: &Value,
) -> anyhow::Result<Decision> {
    let (policy, old_object) = (state.get_admission_policy(kind), request.old_object.as_ref());
    let is_intact = request.client_version == crd::SERVED_VERSION && state.crd_status.is_intact(kind);
    let integrity = if is_intact { RequestIntegrity::Intact } else { RequestIntegrity::MayLackFields };
    let mut object = policy.mutate_object(object, old_object, integrity);
    if old_object.is_none() && Meta::from_json(&object).is_claimed() {
        remove_stale_owner_references(state, &request.namespace, &mut object).await?;
        if kind == Kind::Pool {
            let pool = Pool::from_json(kind, &object);
            let is_cluster_paused = related_objects::is_bound_cluster_paused(&state.client, &pool).await?;
            restore::set_take_over_annotation(&mut object, is_cluster_paused);
        }
    }
    if kind == Kind::Pool {
        let restored_old = old_object.map(|old_object| recovery::restore_recorded_fields(kind, old_object));
        edits::record_edit(&mut object, restored_old.as_ref(), &request.username);
    }
    let mut diagnostics = policy.validate_object(&object, old_object);
    diagnostics.retain(Diagnostic::is_error);
    Ok(Decision { diagnostics, mutated_object: Some(object) })
}

/// The garbage collector would delete a restored MachinePool for its stale Cluster reference, and its pool with it.
async fn mutate_machine_pool(state: &WebhookState, request: &Request) -> anyhow::Result<Decision> {
    let mut object = request.object.clone();
    remove_stale_owner_references(state, &request.namespace, &mut object).await?;
    Ok(Decision { diagnostics: Vec::new(), mutated_object: Some(object) })
}

async fn remove_stale_owner_references(
    state: &WebhookState,
    namespace: &str,
    object: &mut Value,
) -> anyhow::Result<()> {
    let stale_uids = related_objects::find_stale_owner_uids(&state.client, namespace, &Meta::from_json(object)).await?;
    restore::remove_stale_owner_references(object, &stale_uids);
    Ok(())
}

async fn validate_managed_object(state: &WebhookState, request: &Request) -> anyhow::Result<Decision> {
    let Some(kind) = get_managed_kind(request) else { return Ok(Decision::default()) };
    let Request { namespace, object, old_object, .. } = request;
    let mut diagnostics = state.get_admission_policy(kind).validate_object(object, old_object.as_ref());
    let get_full_spec = |object: &Value| recovery::restore_recorded_fields(kind, object)["spec"].take();
    if let Some(old_object) = old_object
        && kind == Kind::EksConfig
        && get_full_spec(old_object) != get_full_spec(object)
    {
        diagnostics.extend(find_bootstrap_rollout_warning(state, &EksConfig::from_json(kind, old_object)));
    }
    let is_new_standalone_pool = old_object.is_none() && !is_blank(&object["spec"]["eksClusterName"]);
    if is_new_standalone_pool && !state.settings.standalone_namespaces.contains(namespace) {
        diagnostics.push(validate::to_stall_warning(&identity::reject_standalone_namespace(namespace)));
    }
    Ok(Decision { diagnostics, mutated_object: None })
}

/// The warning for an edit of `config`, if a pool builds its launch template from the bootstrap data.
fn find_bootstrap_rollout_warning(state: &WebhookState, config: &EksConfig) -> Option<Diagnostic> {
    let owner = state.cache.get::<MachineOwner>(&config.meta.find_owner(Kind::MachinePool)?)?;
    let pool = state.cache.get::<Pool>(&config.key.sibling(Kind::Pool, owner.pool_name.as_ref()?))?;
    let template = pool.spec.aws_launch_template.as_ref()?;
    let uses_bootstrap_data = pool.spec.byo_template_id().is_none() && template.user_data_secret().is_none();
    if !uses_bootstrap_data || !pool.status.ready {
        return None;
    }
    let cause = format!("the bootstrap data of pool {}", pool.key.name);
    rollout_warning::format_rollout_warning(&[cause], &pool.spec, &pool.status)
}

async fn validate_pool_deletion(state: &WebhookState, request: &Request) -> anyhow::Result<Decision> {
    let Some(old_object) = &request.old_object else { return Ok(Decision::default()) };
    let pool = Pool::from_json(Kind::Pool, &recovery::restore_recorded_fields(Kind::Pool, old_object));
    let context = related_objects::read_deletion_context(&state.client, &pool).await?;
    Ok(Decision { diagnostics: deletion::validate_deletion(&pool, &context), mutated_object: None })
}

async fn extend_crd(_state: &WebhookState, request: &Request) -> anyhow::Result<Decision> {
    let mutated_object = crd_extension::extend_crd(&request.object, request.old_object.as_ref());
    Ok(Decision { diagnostics: Vec::new(), mutated_object })
}
