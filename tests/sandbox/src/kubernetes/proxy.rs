//! A proxy between one operator and the API server, which records writes and simulates network partitions.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};

use super::ControlPlane;
use super::access::Access;
use crate::host::BackgroundRuntime;

/// A mutating request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriteRequest {
    pub method: String,
    pub path: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ConnectionState {
    Connected,
    Partitioned,
}

#[derive(Default)]
struct WriteLog {
    writes: Vec<WriteRequest>,
    /// The 1-based index in `writes` of the write to block, and the channel that reports it.
    breakpoint: Option<(usize, oneshot::Sender<()>)>,
}

struct ProxyState {
    upstream: String,
    http: reqwest::Client,
    connection: watch::Sender<ConnectionState>,
    write_log: Mutex<WriteLog>,
}

pub struct Proxy {
    state: Arc<ProxyState>,
    kubeconfig: PathBuf,
    _background: BackgroundRuntime,
}

impl Proxy {
    pub fn start(plane: &ControlPlane) -> Result<Self> {
        let state = Arc::new(ProxyState {
            upstream: plane.service_account.url.clone(),
            http: plane.service_account.create_http_client()?,
            connection: watch::Sender::new(ConnectionState::Connected),
            write_log: Mutex::default(),
        });
        let background = BackgroundRuntime::start("proxy")?;
        let listener = background.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let kubeconfig = plane.scratch.create_unique_file("proxy-", ".kubeconfig")?;
        Access { url: format!("http://{}", listener.local_addr()?), ..plane.service_account.clone() }
            .write_kubeconfig(&kubeconfig)?;

        let router = axum::Router::new().fallback(handle_request).with_state(state.clone());
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        background.spawn(async { axum::serve(listener, router).await.expect("axum retries failed accepts") });
        Ok(Self { state, kubeconfig, _background: background })
    }

    /// The kubeconfig of the shipped ServiceAccount, with this proxy as its server.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Closes the open watches. New requests hang, as in a network partition, and fail when it ends.
    pub fn disconnect(&self) {
        self.state.connection.send_replace(ConnectionState::Partitioned);
    }

    pub fn reconnect(&self) {
        self.state.connection.send_replace(ConnectionState::Connected);
    }

    /// Every mutating request that was forwarded, except those to Leases.
    pub fn list_writes(&self) -> Vec<WriteRequest> {
        self.state.write_log.lock().writes.clone()
    }

    /// Forwards the `nth` write from now (1-based) and never responds to it. Resolves once the API server has responded.
    pub fn block_after_write(&self, nth: usize) -> impl Future<Output = ()> + Send + use<> {
        let (applied, receiver) = oneshot::channel();
        let mut write_log = self.state.write_log.lock();
        write_log.breakpoint = Some((write_log.writes.len() + nth, applied));
        // It also resolves if the client exits during that write, which consumes the breakpoint too.
        async move { receiver.await.unwrap_or_default() }
    }
}

async fn handle_request(State(state): State<Arc<ProxyState>>, request: Request) -> Response {
    if *state.connection.borrow() == ConnectionState::Partitioned {
        state.wait_for_state(ConnectionState::Connected).await;
        return StatusCode::BAD_GATEWAY.into_response();
    }
    let breakpoint = state.record_write(&request);
    let response = state.forward_request(request).await;
    if let Some(applied) = breakpoint {
        let _ = applied.send(());
        return std::future::pending().await;
    }
    response.unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response())
}

impl ProxyState {
    fn wait_for_state(&self, expected: ConnectionState) -> impl Future<Output = ()> + use<> {
        let mut connection = self.connection.subscribe();
        async move { drop(connection.wait_for(|connection| *connection == expected).await) }
    }

    /// Records a write, and returns the channel of the breakpoint at it, if any.
    fn record_write(&self, request: &Request) -> Option<oneshot::Sender<()>> {
        let path = request.uri().path();
        if request.method() == Method::GET || path.starts_with("/apis/coordination.k8s.io/") {
            return None;
        }
        let mut write_log = self.write_log.lock();
        write_log.writes.push(WriteRequest { method: request.method().to_string(), path: path.to_owned() });
        let count = write_log.writes.len();
        write_log.breakpoint.take_if(|(index, _)| *index == count).map(|(_, applied)| applied)
    }

    async fn forward_request(&self, request: Request) -> Result<Response> {
        let (mut parts, body) = request.into_parts();
        parts.headers.remove(header::HOST);
        let url = format!("{}{}", self.upstream, parts.uri.path_and_query().map_or("/", |target| target.as_str()));
        let body = to_bytes(body, usize::MAX).await?;
        let upstream = self.http.request(parts.method, url).headers(parts.headers).body(body).send().await?;

        let (status, mut headers) = (upstream.status(), upstream.headers().clone());
        headers.remove(header::TRANSFER_ENCODING);
        let chunks = futures::stream::try_unfold(upstream, |mut upstream| async move {
            upstream.chunk().await.map(|chunk| chunk.map(|chunk| (chunk, upstream)))
        });
        Ok((status, headers, Body::from_stream(chunks.take_until(self.wait_for_state(ConnectionState::Partitioned))))
            .into_response())
    }
}
