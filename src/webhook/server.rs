//! The HTTPS server, and the task that keeps its certificate and its registration up to date.

use super::{
    certificate::{self, ServingCertificate},
    early_webhook, handlers,
    registration::{self, Phase},
    state::WebhookState,
};
use crate::k8s::crd_status::CrdPropertiesByKind;
use anyhow::Context as _;
use axum_server::{
    Handle,
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use std::{net::SocketAddr, sync::Arc, time::Duration};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;

/// How long requests that are in flight may continue after the server is stopped.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Server {
    /// Serves requests until [`ServerHandle::stop`].
    pub serve_task: BoxFuture<'static, std::io::Result<()>>,
    pub refresher: Refresher,
    pub handle: ServerHandle,
}

/// Loads the certificate and binds the listen address. The caller runs the tasks.
pub async fn create_server(state: Arc<WebhookState>) -> anyhow::Result<Server> {
    let served = certificate::load_certificate(&state).await?;
    let tls = RustlsConfig::from_pem(served.certificate.clone(), served.key.clone())
        .await
        .context("tls.crt and tls.key of the webhook certificate are not a valid PEM key pair")?;
    let address = state.settings.address;
    let listener =
        std::net::TcpListener::bind(address).with_context(|| format!("cannot listen on --webhook-addr {address}"))?;
    listener.set_nonblocking(true)?;
    // Without TCP_NODELAY, a response of two segments waits 40 ms for an acknowledgement.
    let acceptor = RustlsAcceptor::new(tls.clone()).acceptor(NoDelayAcceptor::new());
    let handle = ServerHandle { handle: Handle::new(), tracker: TaskTracker::new() };
    let server = axum_server::from_tcp(listener)?.acceptor(acceptor).handle(handle.handle.clone());
    let service = handlers::build_router(state.clone()).into_make_service();
    Ok(Server {
        serve_task: handle.tracker.track_future(server.serve(service)).boxed(),
        refresher: Refresher {
            crd_properties: state.crd_status.subscribe_to_properties(),
            state,
            tls,
            served: watch::Sender::new(served),
        },
        handle,
    })
}

pub struct ServerHandle {
    handle: Handle<SocketAddr>,
    tracker: TaskTracker,
}

impl ServerHandle {
    pub async fn stop(self) {
        self.handle.graceful_shutdown(Some(SHUTDOWN_TIMEOUT));
        self.tracker.close();
        self.tracker.wait().await;
    }
}

pub struct Refresher {
    state: Arc<WebhookState>,
    tls: RustlsConfig,
    served: watch::Sender<ServingCertificate>,
    /// The webhooks and their match conditions depend on them.
    crd_properties: watch::Receiver<CrdPropertiesByKind>,
}

impl Refresher {
    pub fn subscribe_to_certificate(&self) -> watch::Receiver<ServingCertificate> {
        self.served.subscribe()
    }

    /// Registers the webhooks with the certificate that is being served.
    pub async fn register_webhooks(&self) -> anyhow::Result<()> {
        let authority = self.served.borrow().authority.clone();
        registration::register_webhooks(&self.state, &authority).await
    }

    /// Never returns. After a failure, the last valid certificate stays in use.
    pub async fn run(mut self) {
        let state = self.state.clone();
        let (settings, refresh_timeout) = (&state.settings, state.settings.refresh_timeout);
        let watch_phase = |phase| registration::watch_for_emptied_configuration(&state.client.0, phase, &settings.name);
        let mut emptied = stream::select_all([Phase::Validating, Phase::Mutating].map(watch_phase));
        let early_name = early_webhook::format_configuration_name(&settings.name);
        emptied.push(registration::watch_for_emptied_configuration(&state.client.0, Phase::Mutating, &early_name));
        loop {
            tokio::select! {
                () = sleep(settings.refresh_interval) => {}
                Ok(()) = self.crd_properties.changed() => {}
                Some(()) = emptied.next() => {}
            }
            let result = timeout(refresh_timeout, self.refresh()).await;
            if let Err(error) = result.with_context(|| format!("timed out after {refresh_timeout:?}")).flatten() {
                tracing::warn!(error = format!("{error:#}"), "cannot refresh the webhook certificate or registration");
            }
        }
    }

    /// A new certificate is registered before it is served, so that the API server already trusts it.
    async fn refresh(&self) -> anyhow::Result<()> {
        let current = match certificate::load_certificate(&self.state).await {
            Ok(current) => current,
            Err(error) => return self.register_webhooks().await.and(Err(error)),
        };
        registration::register_webhooks(&self.state, &current.authority).await?;
        if current != *self.served.borrow() {
            self.tls.reload_from_pem(current.certificate.clone(), current.key.clone()).await?;
            self.served.send_replace(current);
            tracing::info!("serving a new webhook certificate");
        }
        Ok(())
    }
}
