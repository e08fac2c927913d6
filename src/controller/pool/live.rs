//! Runs a pool's reconcile against the management cluster and AWS.

use super::{
    environment::{PoolEnvironment, PoolStore},
    reconciler::{PoolOutcome, reconcile_pool},
};
use crate::{
    api::{
        event::{Event, EventReason, EventType, Transition},
        kind::{Kind, ObjectKey},
        object::{Meta, Pool},
        parents::{Cluster, MachineOwner, PoolStateDigest},
        pool::PoolSpec,
        status::PoolStatus,
    },
    aws::Priority,
    controller::{
        context::Context,
        drain::set_drain_task,
        extension_values::sync_extension_values,
        owner::{self, Expectation},
        sequence,
    },
    k8s::{
        client::ObjectReader,
        patcher::{CapaPause, ObjectPatcher},
    },
    model::{
        account::AwsAccess,
        desired::ResolvedPool,
        workload::{WorkloadError, WorkloadQuery, WorkloadResult},
    },
    observe::{AwsApi, WorkloadReader},
    plan::{PlanPolicy, PlannedRequeue},
    resolve::{AccessSettings, intent::MetadataReader},
    runtime::{QueuePriority, ReconcileResult, Requeue, add_jitter},
};
use futures::FutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

type PoolPatcher<'a> = ObjectPatcher<'a, PoolSpec, PoolStatus>;

pub async fn reconcile(context: &Context, key: &ObjectKey, priority: Priority) -> kube::Result<ReconcileResult> {
    let claim = claim_pool(context, key).await.inspect_err(|_| set_drain_task(context, key, None));
    let mut patcher = match claim? {
        Ok(patcher) => patcher,
        Err(requeue) => {
            context.instances.unwatch(key);
            context.workloads.release(key);
            return Ok(requeue.into());
        }
    };
    let before = patcher.current();
    let objects = context.cache.reader_for(key);
    let environment = LiveEnvironment { context, objects, priority, has_read_workload: AtomicBool::new(false) };
    let mut events = Vec::new();
    let outcome = reconcile_pool(&environment, &mut patcher, &mut events).await;
    update_drain_task(context, &patcher.current(), outcome.as_ref().ok(), environment.has_read_workload.into_inner());
    if matches!(outcome, Ok(PoolOutcome::Published { .. })) {
        sequence::finish_reconcile(context, &patcher.current());
    }
    let result = outcome.map(|outcome| apply_outcome(context, outcome, &before, &patcher.current()));
    count_rollouts(context, &events);
    context.recorder.publish(key, &before.meta.uid, events).await;
    result
}

/// Returns `Err(Requeue)` if the pool does not exist, cannot be claimed, or a patch would prune its fields.
async fn claim_pool<'a>(context: &'a Context, key: &ObjectKey) -> kube::Result<Result<PoolPatcher<'a>, Requeue>> {
    let Some(mut patcher) = PoolPatcher::from_cache(&context.cache, key) else { return Ok(Err(Requeue::Never)) };
    if !patcher.is_writable().await? {
        return Ok(Err(Requeue::After(context.config.resync, QueuePriority::Resync)));
    }
    sync_extension_values(context, &mut patcher).await?;
    let pool = patcher.current();
    // CAPA reconciles only pools that a MachinePool owns.
    let is_visible_to_capa = !pool.spec.is_standalone() || pool.meta.find_owner(Kind::MachinePool).is_some();
    let capa_pause = if is_visible_to_capa { CapaPause::Needed } else { CapaPause::NotNeeded };
    let extension_paths =
        context.schema.get_properties(Kind::Pool).native_fields.find_extension_paths(&pool.extension_fields);
    let is_new_with_extension_fields = !extension_paths.is_empty() && !pool.meta.has_finalizer();
    let is_claimed = patcher.claim(capa_pause, context.claims_all() || is_new_with_extension_fields).await?;
    Ok(if is_claimed { Ok(patcher) } else { Err(Requeue::Never) })
}

/// Evictions continue only while each reconcile asks for them, and the connection stays open only while it is used.
fn update_drain_task(context: &Context, pool: &Pool, outcome: Option<&PoolOutcome>, has_read_workload: bool) {
    let is_in_progress =
        pool.binding().is_some_and(|binding| binding.replacement.is_some() || binding.deletion_drain.is_some());
    match outcome {
        Some(PoolOutcome::Published { drain_task, .. }) if has_read_workload || is_in_progress => {
            set_drain_task(context, &pool.key, drain_task.as_deref().cloned());
        }
        None | Some(PoolOutcome::Interrupted) => set_drain_task(context, &pool.key, None),
        Some(PoolOutcome::Published { .. } | PoolOutcome::Ignored | PoolOutcome::Released) => {
            context.workloads.release(&pool.key);
        }
    }
}

fn apply_outcome(context: &Context, outcome: PoolOutcome, before: &Pool, after: &Pool) -> ReconcileResult {
    let key = &after.key;
    match outcome {
        PoolOutcome::Interrupted => Requeue::WithBackoff.into(),
        PoolOutcome::Ignored => {
            context.instances.unwatch(key);
            Requeue::Never.into()
        }
        PoolOutcome::Released => {
            context.instances.unwatch(key);
            owner::notify_owner_of_deletion(context, &before.meta);
            Requeue::Never.into()
        }
        PoolOutcome::Published { requeue, is_current, owner, polled_groups, has_reached_aws, .. } => {
            match polled_groups {
                Some((access, names)) => context.instances.watch(key, &access, &names),
                None if !has_reached_aws => context.instances.unwatch(key),
                None => {}
            }
            if let Some(owner) = owner {
                let state = compute_state_digest(after);
                let has_changed = compute_state_digest(before) != state;
                let expectation = Expectation::PoolState(after.status.ready.then_some(state));
                owner::notify_owner(context, &owner, expectation, has_changed);
            }
            let resource_version = is_current.then(|| after.meta.resource_version.clone());
            ReconcileResult { requeue: convert_requeue(requeue), resource_version }
        }
    }
}

fn compute_state_digest(pool: &Pool) -> PoolStateDigest {
    PoolStateDigest::new(pool.status.ready, pool.status.replicas.unwrap_or_default(), &pool.spec.provider_id_list)
}

fn convert_requeue(requeue: PlannedRequeue) -> Requeue {
    match requeue {
        PlannedRequeue::WithBackoff => Requeue::WithBackoff,
        PlannedRequeue::Progress(delay) => Requeue::After(delay.unsigned_abs(), QueuePriority::Progress),
        PlannedRequeue::Blocked(delay) => Requeue::After(delay.unsigned_abs(), QueuePriority::Resync),
        PlannedRequeue::Resync(delay) => Requeue::After(add_jitter(delay.unsigned_abs()), QueuePriority::Resync),
    }
}

fn count_rollouts(context: &Context, events: &[Event]) {
    for event in events {
        let outcome = match event.reason {
            EventReason::Transition(Transition::Rolling | Transition::ReplacementStarted) => "started",
            EventReason::Transition(Transition::Rolled | Transition::Replaced) => "succeeded",
            EventReason::Transition(Transition::RollFailed) => "failed",
            EventReason::Transition(Transition::RollbackStarted) if event.event_type == EventType::Warning => "failed",
            _ => continue,
        };
        context.metrics.rollouts.get_or_create(&[("outcome", outcome)]).inc();
    }
}

impl PoolStore for PoolPatcher<'_> {
    fn current(&self) -> Arc<Pool> {
        self.object.clone()
    }

    async fn patch(&mut self, patch: Value) -> kube::Result<()> {
        ObjectPatcher::patch(self, patch).await
    }

    async fn set_status(&mut self, status: &PoolStatus) -> kube::Result<()> {
        ObjectPatcher::set_status(self, status).await
    }

    async fn refresh(&mut self) -> kube::Result<bool> {
        Ok(ObjectPatcher::refresh(self).await? && self.is_writable().await?)
    }
}

struct LiveEnvironment<'a, O> {
    context: &'a Context,
    objects: O,
    priority: Priority,
    has_read_workload: AtomicBool,
}

impl<O: ObjectReader> WorkloadReader for LiveEnvironment<'_, O> {
    async fn read_workload(&self, pool: &ResolvedPool, query: &WorkloadQuery) -> Result<WorkloadResult, WorkloadError> {
        self.has_read_workload.store(true, Ordering::Relaxed);
        let account = self.context.aws.get_account_client(&pool.access, self.priority.clone()).await;
        self.context.workloads.read(pool, &account, &self.objects, query).await
    }
}

impl<O: ObjectReader> MetadataReader for LiveEnvironment<'_, O> {
    async fn read_uncached_metadata(&self, key: &ObjectKey) -> kube::Result<Option<Meta>> {
        self.context.client.read_metadata(key).await
    }
}

impl<O: ObjectReader> PoolEnvironment for LiveEnvironment<'_, O> {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn policy(&self) -> &PlanPolicy {
        &self.context.config.policy
    }

    fn access_settings(&self) -> &AccessSettings {
        &self.context.config.access
    }

    fn objects(&self) -> &impl ObjectReader {
        &self.objects
    }

    async fn connect_to_aws(&self, access: &AwsAccess) -> impl AwsApi {
        self.context.aws.get_account_client(access, self.priority.clone()).await
    }

    fn may_mutate(&self) -> bool {
        self.context.lease.is_held() && self.context.schema.is_intact(Kind::Pool)
    }

    async fn lock_rollouts(&self) -> impl Send {
        self.context.rollout_lock.lock().await
    }

    async fn check_earlier_stages(&self, pool: &Pool) -> kube::Result<()> {
        sequence::check_earlier_stages(self.context, pool).boxed().await
    }

    async fn acquire_start_locks(&self, pool: &Pool) -> kube::Result<bool> {
        sequence::acquire_start_locks(self.context, pool).boxed().await
    }

    async fn is_cluster_paused(&self, cluster: &ObjectKey) -> kube::Result<bool> {
        Ok(self.context.client.get::<Cluster>(cluster).await?.is_some_and(|cluster| cluster.paused))
    }

    async fn copy_autoscaled_size(&self, machine_pool: &ObjectKey, size: i32) -> kube::Result<()> {
        let client = &self.context.client;
        let Some(object) = client.get_json(machine_pool).await? else { return Ok(()) };
        if MachineOwner::from_json(&object).is_autoscaled {
            let precondition = json!({"resourceVersion": object["metadata"]["resourceVersion"]});
            client.merge_patch(machine_pool, json!({"metadata": precondition, "spec": {"replicas": size}})).await?;
        }
        Ok(())
    }
}
