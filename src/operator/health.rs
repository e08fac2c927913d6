//! `/healthz`, `/readyz` and `/metrics`.

use super::{metrics::MetricsExporter, supervisor::Supervisor};
use crate::webhook::ServingCertificate;
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use jiff::Timestamp;
use std::sync::{Arc, OnceLock};
use tokio::sync::watch;

const OPENMETRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const STARTING: (StatusCode, String) = (StatusCode::SERVICE_UNAVAILABLE, String::new());

#[derive(Default)]
pub struct HealthState {
    pub supervisor: Supervisor,
    /// Set once the cache is synced and the webhooks are served.
    pub metrics: OnceLock<MetricsExporter>,
    /// The certificate that the webhook server is serving.
    pub certificate: OnceLock<watch::Receiver<ServingCertificate>>,
}

type ProbeResult = Result<&'static str, (StatusCode, String)>;

pub fn build_router(state: Arc<HealthState>) -> Router {
    Router::new()
        .route("/healthz", get(check_liveness))
        .route("/readyz", get(check_readiness))
        .route("/metrics", get(render_metrics))
        .with_state(state)
}

async fn check_liveness(State(state): State<Arc<HealthState>>) -> ProbeResult {
    match state.supervisor.get_failure() {
        None => Ok("ok"),
        Some(failure) => Err((StatusCode::SERVICE_UNAVAILABLE, failure.to_owned())),
    }
}

async fn check_readiness(state: State<Arc<HealthState>>) -> ProbeResult {
    state.metrics.get().ok_or(STARTING)?;
    let defect = state.certificate.get().and_then(|certificate| certificate.borrow().find_defect(Timestamp::now()));
    if let Some(defect) = defect {
        return Err((StatusCode::SERVICE_UNAVAILABLE, format!("the webhook certificate {defect}")));
    }
    check_liveness(state).await
}

async fn render_metrics(State(state): State<Arc<HealthState>>) -> Result<impl IntoResponse, (StatusCode, String)> {
    let exporter = state.metrics.get().ok_or(STARTING)?;
    let text = exporter.render().map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, OPENMETRICS_CONTENT_TYPE)], text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn liveness_fails_once_a_supervised_task_has_ended() {
        let state = State(Arc::new(HealthState::default()));
        assert_eq!(check_liveness(state.clone()).await, Ok("ok"));
        assert_eq!(check_readiness(state.clone()).await, Err(STARTING));

        state.supervisor.spawn("watch", async {});
        let failure = state.supervisor.wait_for_failure().await.to_owned();
        assert_eq!(check_liveness(state).await, Err((StatusCode::SERVICE_UNAVAILABLE, failure)));
    }
}
