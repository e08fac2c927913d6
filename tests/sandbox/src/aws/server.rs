//! The HTTP server: AWS calls, and the control paths under `/_sim`.

use std::{io, sync::Arc};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch};

use super::{
    Call, Fault,
    gateway::{Delivery, Gateway},
    table::ReadView,
    wire,
};

#[derive(Clone)]
struct Server {
    gateway: Arc<Mutex<Gateway>>,
    stopped: watch::Receiver<()>,
}

impl Server {
    async fn simulate_one_way_latency(&self) {
        let mean = self.gateway.lock().state.config.latency / 2;
        if !mean.is_zero() {
            tokio::time::sleep(mean.mul_f64(0.75 + fastrand::f64() / 2.0)).await;
        }
    }

    async fn wait_until_stopped(mut self) {
        while self.stopped.changed().await.is_ok() {}
    }
}

/// Serves until the sender of `stopped` is dropped.
pub async fn serve(
    listener: TcpListener,
    gateway: Arc<Mutex<Gateway>>,
    stopped: watch::Receiver<()>,
) -> io::Result<()> {
    let server = Server { gateway, stopped };
    let router = Router::new()
        .route("/_sim/calls", get(list_calls))
        .route("/_sim/faults", post(add_fault))
        .route("/_sim/releases", post(publish_release))
        .fallback(handle_aws_call)
        .with_state(server.clone());
    // TCP_NODELAY affects only latency, so its error is ignored.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, router).with_graceful_shutdown(server.wait_until_stopped()).await
}

async fn list_calls(State(server): State<Server>) -> Json<Vec<Call>> {
    Json(server.gateway.lock().calls.clone())
}

/// Accepts any content type, because `curl -d` does not send `application/json`.
async fn add_fault(State(server): State<Server>, body: Bytes) -> (StatusCode, String) {
    match serde_json::from_slice::<Fault>(&body) {
        Ok(fault) if fault.has_known_outcome() => {
            server.gateway.lock().faults.add(fault);
            (StatusCode::OK, String::new())
        }
        Ok(fault) => (StatusCode::BAD_REQUEST, format!("the fault has unknown outcome {:?}\n", fault.outcome)),
        Err(error) => (StatusCode::BAD_REQUEST, format!("the request body is not a valid fault: {error}\n")),
    }
}

async fn publish_release(State(server): State<Server>) {
    server.gateway.lock().state.publish_amis(ReadView::consistent(Timestamp::now()));
}

async fn handle_aws_call(
    State(server): State<Server>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = match wire::decode(&method, &uri, &headers, &body) {
        Ok(request) => request,
        Err((service, error)) => return wire::encode(service, "", Err(error)),
    };
    let (service, action) = (request.service, request.action.clone());
    server.simulate_one_way_latency().await;
    let delivery = server.gateway.lock().handle_request(request);
    server.simulate_one_way_latency().await;
    match delivery {
        Delivery::Respond(response) => wire::encode(service, &action, response),
        Delivery::Disconnect => disconnect(),
        Delivery::Hang => {
            server.wait_until_stopped().await;
            disconnect()
        }
    }
}

/// A body that fails at once makes hyper close the connection.
fn disconnect() -> Response {
    let failure = Err::<Bytes, _>(io::Error::from(io::ErrorKind::ConnectionAborted));
    Body::from_stream(futures::stream::iter([failure])).into_response()
}
