//! Answers the planner's queries about workload clusters, and keeps a connection open while a pool uses it.

use super::WorkloadReader;
use crate::{
    api::kind::ObjectKey,
    aws::{AccountClient, Freshness},
    k8s::client::ObjectReader,
    model::{
        account::{AwsAccess, AwsError, ErrorClass},
        desired::ResolvedPool,
        drain::{DrainAction, MissingPodTimes},
        observed::{Query, QueryResult},
        workload::{DrainProgress, DrainTask, NodeSummary, ProviderIds, WorkloadError, WorkloadQuery, WorkloadResult},
    },
    plan::drain::{DrainInput, DrainPlan, check_placement, list_remaining_pods, plan_drain, summarize_nodes},
    resolve::workload_token::read_capa_token,
    workload::{ClusterEndpoint, ClusterState, Connection, TokenSigner, TokenSource, WorkloadClient},
};
use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};
use tokio::sync::watch;

/// A reconcile asks about the Nodes of two node groups and of their union.
const MAX_MONITORED_NODE_SETS: usize = 4;

pub type PoolSessions = HashMap<ObjectKey, Arc<PoolSession>>;

/// The pools that use a workload cluster. A connection closes when its last pool is released.
#[derive(Default)]
pub struct WorkloadClusters {
    sessions: watch::Sender<PoolSessions>,
}

/// Reads the workload clusters of one AWS account.
pub struct WorkloadAccess<'a, O> {
    pub clusters: &'a WorkloadClusters,
    pub account: &'a AccountClient,
    pub objects: &'a O,
}

impl<O: ObjectReader> WorkloadReader for WorkloadAccess<'_, O> {
    async fn read_workload(&self, pool: &ResolvedPool, query: &WorkloadQuery) -> Result<WorkloadResult, WorkloadError> {
        self.clusters.read(pool, self.account, self.objects, query).await
    }
}

/// Pools share a connection only if they would authenticate identically, so none gains another's permissions.
#[derive(PartialEq)]
pub struct ConnectionKey {
    pub endpoint: ClusterEndpoint,
    pub access: AwsAccess,
    /// The namespace and name of the Cluster whose kubeconfig Secret is used.
    pub capi_cluster: Option<(String, String)>,
}

/// One pool's use of a connection.
pub struct PoolSession {
    pub connection: Arc<Connection>,
    connection_key: ConnectionKey,
    /// `<namespace>/<name>`.
    pool_name: String,
    task: watch::Sender<Option<DrainTask>>,
    memory: Mutex<SessionMemory>,
}

#[derive(Default)]
struct SessionMemory {
    missing_pod_times: MissingPodTimes,
    /// The latest queries for Nodes, each with the summary that the pool last saw or was enqueued for.
    node_summaries: VecDeque<(ProviderIds, NodeSummary)>,
    /// The Nodes that an uncached list has shown to be drained.
    confirmed_drained: Option<ProviderIds>,
}

/// How soon a change must reach the pool's planner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Debounced,
    Immediate,
}

impl WorkloadClusters {
    /// Connects if necessary, and registers `pool` as a user of the connection until [`Self::release`], also after an error.
    pub async fn read(
        &self,
        pool: &ResolvedPool,
        account: &AccountClient,
        objects: &impl ObjectReader,
        query: &WorkloadQuery,
    ) -> Result<WorkloadResult, WorkloadError> {
        let session = self.open_session(pool, account).await?;
        match read_capa_token(pool, objects).await {
            Ok(token) => session.connection.get_client().tokens.set_capa_token(token),
            Err(error) => tracing::warn!(%error, "cannot read the kubeconfig Secret: using the previous token"),
        }
        session.read(query, pool.desired().is_some_and(|desired| desired.rollout.force)).await
    }

    /// Stops the pool's drain task, and closes its connection unless another pool uses it.
    pub fn release(&self, pool: &ObjectKey) {
        self.sessions
            .send_if_modified(|sessions| sessions.remove(pool).inspect(|session| session.set_task(None)).is_some());
    }

    pub fn release_all(&self) {
        self.sessions.send_modify(|sessions| sessions.drain().for_each(|(_, session)| session.set_task(None)));
    }

    pub fn get_session(&self, pool: &ObjectKey) -> Option<Arc<PoolSession>> {
        self.sessions.borrow().get(pool).cloned()
    }

    pub fn subscribe(&self) -> watch::Receiver<PoolSessions> {
        self.sessions.subscribe()
    }

    async fn open_session(
        &self,
        pool: &ResolvedPool,
        account: &AccountClient,
    ) -> Result<Arc<PoolSession>, WorkloadError> {
        let location = &pool.binding.location;
        let current = self.get_session(&pool.key);
        let endpoint = match (read_endpoint(account, &location.cluster).await, &current) {
            (Ok(Some(endpoint)), _) => endpoint,
            (Ok(None), _) => {
                let message = format!(
                    "EKS cluster {} in {} does not exist, or has no endpoint",
                    location.cluster, location.region
                );
                return Err(WorkloadError::Unreachable(message));
            }
            // An outage of the EKS API does not affect the cluster's own endpoint.
            (Err(_), Some(session)) if session.connection_key.endpoint.cluster_name == location.cluster => {
                session.connection_key.endpoint.clone()
            }
            (Err(error), _) => return Err(convert_aws_error(&error)),
        };
        let capi_cluster = location.capi_cluster.clone().map(|name| (pool.key.namespace.clone(), name));
        let connection_key = ConnectionKey { endpoint, access: pool.access.clone(), capi_cluster };
        self.connect(&pool.key, connection_key, create_signer(account, &location.cluster)).await
    }

    /// Returns the pool's session, and replaces it first if its `connection_key` differs. Sends no request.
    pub async fn connect(
        &self,
        pool: &ObjectKey,
        connection_key: ConnectionKey,
        signer: TokenSigner,
    ) -> Result<Arc<PoolSession>, WorkloadError> {
        if let Some(session) = self.get_session(pool).filter(|session| session.connection_key == connection_key) {
            return Ok(session);
        }

        // The client sends nothing until it is used, so it is discarded at no cost if another pool has the connection.
        let client = WorkloadClient::new(connection_key.endpoint.clone(), TokenSource::new(signer)).await?;
        let mut session = Arc::new(PoolSession {
            connection: Arc::new(Connection::new(client)),
            connection_key,
            pool_name: pool.to_string(),
            task: watch::Sender::default(),
            memory: Mutex::default(),
        });
        self.sessions.send_modify(|sessions| {
            if let Some(other) = sessions.values().find(|other| other.connection_key == session.connection_key)
                && let Some(session) = Arc::get_mut(&mut session)
            {
                session.connection = other.connection.clone();
            }
            if let Some(previous) = sessions.insert(pool.clone(), session.clone()) {
                previous.set_task(None);
            }
        });
        Ok(session)
    }
}

async fn read_endpoint(account: &AccountClient, cluster_name: &str) -> Result<Option<ClusterEndpoint>, AwsError> {
    let result = account.read(&Query::Cluster(cluster_name.into()), Freshness::Cached).await?.result;
    let QueryResult::Cluster(cluster) = result else { return Ok(None) };
    Ok(Option::as_ref(&cluster).and_then(|cluster| {
        Some(ClusterEndpoint {
            cluster_name: cluster_name.into(),
            url: cluster.endpoint.clone()?,
            certificate_authority: cluster.certificate_authority.clone()?,
        })
    }))
}

fn create_signer(account: &AccountClient, cluster_name: &str) -> TokenSigner {
    let (account, cluster_name) = (account.clone(), cluster_name.to_owned());
    Box::new(move || {
        let (account, cluster_name) = (account.clone(), cluster_name.clone());
        async move { account.create_eks_token(&cluster_name).await.map_err(|error| convert_aws_error(&error)) }.boxed()
    })
}

fn convert_aws_error(error: &AwsError) -> WorkloadError {
    match error.class {
        ErrorClass::Denied => WorkloadError::Denied(error.to_string()),
        _ => WorkloadError::Unreachable(error.to_string()),
    }
}

impl PoolSession {
    /// `force` is `spec.rollout.force`, which the placement check takes into account.
    pub async fn read(&self, query: &WorkloadQuery, force: bool) -> Result<WorkloadResult, WorkloadError> {
        let connection = &self.connection;
        if *query != WorkloadQuery::Access {
            connection.synchronize().await?;
        }
        Ok(match query {
            WorkloadQuery::Access => {
                connection.get_client().check_access().await?;
                WorkloadResult::Access
            }
            WorkloadQuery::Nodes(ids) => WorkloadResult::Nodes(self.read_node_summary(ids)?),
            WorkloadQuery::Placement(request) => {
                let check =
                    |state: &mut ClusterState| check_placement(&state.snapshot, request, force, Timestamp::now());
                WorkloadResult::Placement(connection.with_state(check)?)
            }
            WorkloadQuery::Drain(task) => WorkloadResult::Drain(self.read_progress(task).await?),
            WorkloadQuery::RemainingPods(ids) => WorkloadResult::RemainingPods(self.list_remaining_pods(ids).await?),
        })
    }

    pub fn set_task(&self, task: Option<DrainTask>) {
        self.task.send_if_modified(|current| std::mem::replace(current, task) != *current);
    }

    pub fn subscribe_to_task(&self) -> watch::Receiver<Option<DrainTask>> {
        self.task.subscribe()
    }

    /// Plans `task`, and logs at most `max_actions` of its actions as in flight. The caller must send those. Both happen
    /// under one lock, so two pools never spend the same budget.
    pub fn start_actions(
        &self,
        task: &DrainTask,
        max_actions: usize,
    ) -> Result<(Vec<DrainAction>, DrainProgress), WorkloadError> {
        self.connection.with_state(|state| {
            let now = Timestamp::now();
            state.snapshot.prune_requests(&mut state.requests);
            let mut memory = self.memory.lock();
            let DrainPlan { mut actions, progress, missing_pod_times } = plan_drain(DrainInput {
                pool: &self.pool_name,
                task,
                snapshot: &state.snapshot,
                requests: &state.requests,
                missing_pod_times: &memory.missing_pod_times,
                now,
            });
            memory.missing_pod_times = missing_pod_times;
            if !progress.is_drained {
                memory.confirmed_drained = None;
            }
            actions.truncate(max_actions);
            actions.iter().for_each(|action| state.requests.record_request(action, now));
            (actions, progress)
        })
    }

    /// Whether the result of a recent query for Nodes has changed since the pool read it, or since the previous call.
    pub fn detect_node_changes(&self) -> Result<Option<Urgency>, WorkloadError> {
        self.connection.with_state(|state| {
            let mut urgency = None;
            for (ids, previous) in &mut self.memory.lock().node_summaries {
                let current = summarize_nodes(&state.snapshot, &self.pool_name, ids);
                let is_fully_ready = |summary: &NodeSummary| usize::try_from(summary.ready_count) == Ok(ids.len());
                if is_fully_ready(&current) != is_fully_ready(previous) {
                    urgency = Some(Urgency::Immediate);
                } else if current != *previous {
                    urgency.get_or_insert(Urgency::Debounced);
                }
                *previous = current;
            }
            urgency
        })
    }

    fn read_node_summary(&self, ids: &ProviderIds) -> Result<NodeSummary, WorkloadError> {
        self.connection.with_state(|state| {
            let summary = summarize_nodes(&state.snapshot, &self.pool_name, ids);
            let summaries = &mut self.memory.lock().node_summaries;
            summaries.retain(|(monitored, _)| monitored != ids);
            summaries.push_front((ids.clone(), summary.clone()));
            summaries.truncate(MAX_MONITORED_NODE_SETS);
            summary
        })
    }

    /// A watch can stall unnoticed for up to its timeout, so the end of a drain is confirmed without the cache.
    async fn read_progress(&self, task: &DrainTask) -> Result<DrainProgress, WorkloadError> {
        let (_, mut progress) = self.start_actions(task, 0)?;
        let is_confirmed = self.memory.lock().confirmed_drained.as_ref() == Some(&task.drain);
        if progress.is_drained && !task.drain.is_empty() && !is_confirmed {
            progress.is_drained = self.list_remaining_pods(&task.drain).await?.is_empty();
            self.memory.lock().confirmed_drained = progress.is_drained.then(|| task.drain.clone());
        }
        Ok(progress)
    }

    async fn list_remaining_pods(&self, ids: &ProviderIds) -> Result<Vec<String>, WorkloadError> {
        Ok(list_remaining_pods(&self.connection.list_uncached(ids).await?, ids, Timestamp::now()))
    }
}
