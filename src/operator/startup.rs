//! Starts the operator's components in order, and stops them on a signal or when a supervised task ends.

use super::{
    ca_bundle,
    config::{Environment, OperatorConfig},
    health::{self, HealthState},
    metrics::{self, MetricsExporter},
    supervisor::Supervisor,
};
use crate::{
    aws::{self, AwsClients, AwsMetrics},
    controller::{self, Context, ControllerMetrics, WorkQueues},
    k8s::{
        cache::ObjectCache, capa_exemption, client::ApiClient, crd_install, crd_status::CrdStatus,
        recorder::EventRecorder, watch,
    },
    runtime::{Lease, LeaseThread, RuntimeMetrics},
    webhook::{self, ServerHandle, WebhookMetrics, WebhookState},
};
use anyhow::{Context as _, bail};
use prometheus_client::registry::Registry;
use std::{net::SocketAddr, sync::Arc};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Returns after SIGTERM or SIGINT. Returns an error if start-up fails or a supervised task ends.
pub async fn run_operator(config: OperatorConfig, kube_config: kube::Config) -> anyhow::Result<()> {
    let health = Arc::new(HealthState::default());
    let shutdown = CancellationToken::new();
    cancel_on_signal_or_failure(&shutdown, &health.supervisor)?;
    start_health_server(config.health_addr, &health).await?;

    let mut webhook_server = None;
    if let Some(started) = shutdown.run_until_cancelled(start_components(&config, kube_config, &health)).await {
        let (context, server) = started?;
        webhook_server = Some(server);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "ready");
        tokio::spawn(controller::run_while_leader(context, shutdown)).await.context("the controller failed")?;
    }
    if let Some(failure) = health.supervisor.get_failure() {
        bail!("{failure}");
    }
    // Last, because the writes of the final reconciles go through admission.
    if let Some(server) = webhook_server {
        server.stop().await;
    }
    Ok(())
}

fn cancel_on_signal_or_failure(shutdown: &CancellationToken, supervisor: &Supervisor) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (shutdown, supervisor) = (shutdown.clone(), supervisor.clone());
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => tracing::info!("shutting down on SIGTERM"),
            _ = interrupt.recv() => tracing::info!("shutting down on SIGINT"),
            failure = supervisor.wait_for_failure() => tracing::error!(error = failure, "shutting down"),
        }
        shutdown.cancel();
    });
    Ok(())
}

async fn start_health_server(address: SocketAddr, health: &Arc<HealthState>) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on --health-addr {address}"))?;
    tracing::info!(address = %listener.local_addr()?, "serving health and metrics");
    let server = axum::serve(listener, health::build_router(health.clone()));
    health.supervisor.spawn_fallible("health server", server.into_future());
    Ok(())
}

/// Returns once the cache is synced and the webhooks are served and registered.
async fn start_components(
    config: &OperatorConfig,
    mut kube_config: kube::Config,
    health: &HealthState,
) -> anyhow::Result<(Arc<Context>, ServerHandle)> {
    ca_bundle::check_ca_bundle()?;
    // The work queue retries failed reconciles, and a Lease renewal must fail before its deadline.
    kube_config.default_retry = false;
    let default_namespace = kube_config.default_namespace.clone();
    let client = ApiClient(kube::Client::try_from(kube_config.clone())?);
    let environment = read_environment(config, &client, default_namespace).await?;
    let mut registry = metrics::create_registry();

    let context =
        start_controller(config, &environment, client, kube_config, &mut registry, &health.supervisor).await?;
    capa_exemption::check_access(&context.client.0, &context.config.capa_exemption).await?;
    let webhook_state = WebhookState {
        settings: config.to_webhook_settings(&environment),
        client: context.client.clone(),
        cache: context.cache.clone(),
        crd_status: context.schema.clone(),
        metrics: WebhookMetrics::register(&mut registry),
    };
    let server = start_webhooks(Arc::new(webhook_state), health).await?;
    // After the registration, so that the initial list includes this installation.
    let overlap_watch = context.overlap.clone().start_watch(context.client.0.clone()).await?;
    health.supervisor.spawn("watch of other installations", overlap_watch);
    health.supervisor.spawn("CRD repair", crd_install::repair_crds(context.client.0.clone()));
    let has_pool_series = !config.no_pool_metrics;
    health.metrics.get_or_init(|| MetricsExporter { registry, cache: context.cache.clone(), has_pool_series });
    Ok((context, server))
}

async fn read_environment(
    config: &OperatorConfig,
    client: &ApiClient,
    default_namespace: String,
) -> anyhow::Result<Environment> {
    let management_cluster_uid = client
        .read_management_cluster_uid()
        .await
        .context("cannot read namespace kube-system: check the kubeconfig and the operator's RBAC")?
        .context("namespace kube-system does not exist")?;
    let hostname =
        std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_else(|_| fastrand::u64(..).to_string());
    Ok(Environment {
        operator_namespace: config.operator_namespace.clone().unwrap_or(default_namespace),
        instance: format!("{}_{}", hostname.trim(), config.health_addr.port()),
        management_cluster_uid,
        default_region: aws::load_default_region(None).await,
    })
}

/// Builds the controller's state and starts its watches. Returns once the cache is synced.
async fn start_controller(
    config: &OperatorConfig,
    environment: &Environment,
    client: ApiClient,
    kube_config: kube::Config,
    registry: &mut Registry,
    supervisor: &Supervisor,
) -> anyhow::Result<Arc<Context>> {
    let intervals = &config.intervals;
    let runtime_metrics = RuntimeMetrics::register(registry);
    let crd_status = Arc::new(CrdStatus::default());
    crd_status.register_metrics(registry);
    let (cache, cache_events) = ObjectCache::new(client.clone(), config.to_shard(), crd_status.clone());
    let queues = WorkQueues::new(intervals.to_queue_settings(), &runtime_metrics);
    let (lease_thread, lease_settings) = (LeaseThread::start()?, config.to_lease_settings(environment)?);
    let open_lease = async move {
        let lease = Lease::new(kube::Client::try_from(kube_config)?, lease_settings, runtime_metrics);
        lease.check_access().await?;
        anyhow::Ok(Arc::new(lease))
    };
    let lease = lease_thread.run(open_lease).await?;
    let context = Arc::new(Context {
        config: config.to_controller_config(environment),
        cache: Arc::new(cache),
        schema: crd_status,
        recorder: EventRecorder::new(client.0.clone(), &environment.instance),
        aws: AwsClients::new(intervals.to_aws_settings(config.aws_rate), Arc::new(AwsMetrics::register(registry))),
        queues,
        lease,
        lease_thread,
        overlap: Arc::new(config.to_shard_overlap()),
        metrics: ControllerMetrics::register(registry),
        instances: Default::default(),
        workloads: Default::default(),
        owner_expectations: Default::default(),
        sequences: Default::default(),
        rollout_lock: Default::default(),
        client,
    });

    supervisor.spawn("cache event handler", controller::handle_cache_events(context.clone(), cache_events));
    let mut sync_signals = Vec::new();
    for watch in watch::create_watches(&context.cache, intervals.to_watch_settings()).await? {
        supervisor.spawn(watch.name, watch.task);
        sync_signals.push(watch.synced);
    }
    for synced in sync_signals {
        synced.wait().await;
    }
    Ok(context)
}

async fn start_webhooks(state: Arc<WebhookState>, health: &HealthState) -> anyhow::Result<ServerHandle> {
    let supervisor = &health.supervisor;
    let server = webhook::create_server(state).await?;
    health.certificate.get_or_init(|| server.refresher.subscribe_to_certificate());
    supervisor.spawn_fallible("webhook server", server.serve_task);
    server.refresher.register_webhooks().await?;
    supervisor.spawn("webhook certificate and registration refresh", server.refresher.run());
    Ok(server.handle)
}
