//! A pool's reconcile: resolve, observe, plan, execute, and patch status.

use super::{
    environment::{PoolEnvironment, PoolStore},
    events,
    publisher::PoolPublisher,
};
use crate::{
    api::{
        diagnostic::Reason,
        event::Event,
        kind::{Kind, ObjectKey},
        status::PoolStatus,
    },
    aws::Freshness,
    model::{
        account::AwsAccess,
        desired::{DesiredSize, ResolvedPool},
        nodegroup::NodegroupState,
        observed::{ObservedState, Query},
        workload::DrainTask,
    },
    observe::{AwsApi, Observer},
    plan::{self, NextAction, PlanReport, PlanRequest, PlanScope, PlannedMutation, PlannedRequeue},
    resolve::{self, Resolution, intent, parents::Parents},
};

/// Enough for a role with its policies, a launch template, a node group and their tags.
const MAX_MUTATIONS_PER_RECONCILE: usize = 24;

pub enum PoolOutcome {
    /// The pool is not to be reconciled, or was handed back to CAPA.
    Ignored,
    /// The finalizer was removed.
    Released,
    /// A precondition for the next mutation no longer held.
    Interrupted,
    Published {
        requeue: PlannedRequeue,
        /// False if the pool was edited during the reconcile.
        is_current: bool,
        /// The MachinePool, if it may be written to.
        owner: Option<ObjectKey>,
        /// The Auto Scaling groups to poll. Unset if that is unchanged or AWS was not reached.
        polled_groups: Option<(Box<AwsAccess>, Vec<String>)>,
        has_reached_aws: bool,
        /// What is to be done to the pool's Nodes until the next reconcile.
        drain_task: Option<Box<DrainTask>>,
    },
}

/// Appends to `events` incrementally, so that the caller can publish them after an error.
pub async fn reconcile_pool(
    environment: &impl PoolEnvironment,
    store: &mut impl PoolStore,
    events: &mut Vec<Event>,
) -> kube::Result<PoolOutcome> {
    let (pool, objects) = (store.current(), environment.objects());
    let parents = Parents::resolve_for_pool(&pool, objects).await?;
    let intent = intent::read_intent(&pool, environment, environment.now()).await?;
    let settings = environment.access_settings();
    let resolution = resolve::resolve_pool_with_intent(&pool, &parents, objects, settings, &intent).await?;
    let publisher = PoolPublisher { store, events, unstored_events: Vec::new() };
    let mut reconcile = PoolReconcile { environment, publisher, parents };
    match resolution {
        Resolution::Nothing => Ok(PoolOutcome::Ignored),
        Resolution::Release(event) => reconcile.publisher.remove_finalizer(event).await.map(|()| PoolOutcome::Released),
        Resolution::HandBack => reconcile.publisher.hand_back(environment.now()).await.map(|()| PoolOutcome::Ignored),
        Resolution::Idle { diagnostic, binding } => {
            tracing::debug!(reason = %diagnostic.reason, "nothing can be done in AWS");
            if let Some(binding) = binding {
                reconcile.publisher.store_binding(&binding).await?;
            }
            reconcile.publish_unplanned(&PlanReport::from_diagnostic(diagnostic, &pool.status), None).await
        }
        Resolution::Resolved(resolved) => reconcile.converge(*resolved).await,
    }
}

struct PoolReconcile<'a, E, S> {
    environment: &'a E,
    publisher: PoolPublisher<'a, S>,
    parents: Parents,
}

impl<E: PoolEnvironment, S: PoolStore> PoolReconcile<'_, E, S> {
    /// Plans and executes mutations until only waiting is left. It never waits for AWS to finish an operation.
    async fn converge(mut self, mut resolved: ResolvedPool) -> kube::Result<PoolOutcome> {
        let environment = self.environment;
        let access = resolved.access.clone();
        let aws = environment.connect_to_aws(&access).await;
        let initial = self.publisher.store.current();
        let freshness = if initial.binding().is_some() { Freshness::Cached } else { Freshness::Fresh };
        let mut observer =
            Observer::new(&aws, environment.objects(), environment, environment.access_settings(), freshness);
        // The stored status, with the updates that this reconcile has started or seen to finish.
        let mut status = initial.status.clone();
        if status.nodegroup.is_none() && status.update.is_none() {
            // A move or a restore has discarded the status.
            status.update.clone_from(&resolved.binding.last_rollout);
        }
        let mut rollout_lock = None;
        for _ in 0..MAX_MUTATIONS_PER_RECONCILE {
            let pool = self.publisher.store.current();
            let request = PlanRequest {
                pool: &resolved,
                stored_binding: pool.binding(),
                status: &status,
                policy: environment.policy(),
                scope: PlanScope::NextStep,
            };
            let plan = observer.observe_and_plan(request, || environment.now()).await?;
            tracing::debug!(action = plan.action.name(), diagnostics = plan.report.diagnostics.len(), "planned");
            let starts_replacement = pool.binding().is_some_and(|stored| stored.replacement.is_none())
                && plan.binding.as_ref().is_some_and(|binding| binding.replacement.is_some());
            let starts_rollout = matches!(&plan.action, NextAction::Mutate(planned) if planned.is_rollout());
            if (starts_replacement || starts_rollout) && rollout_lock.is_none() {
                environment.check_earlier_stages(&pool).await?;
                // The other pools' rollouts are counted again, now that none can start.
                rollout_lock = Some(environment.lock_rollouts().await);
                let is_fleet_gate = |query: &Query| {
                    query.is_about_sequences()
                        || matches!(query, Query::RunningRolloutCount(()) | Query::CanaryStatus(_))
                };
                observer.observed.invalidate_queries(is_fleet_gate);
                continue;
            }
            if starts_replacement && !environment.acquire_start_locks(&pool).await? {
                return Ok(PoolOutcome::Interrupted);
            }
            self.publisher.unstored_events.extend(events::describe_finished_updates(&status, &plan.report));
            plan.report.copy_updates_into(&mut status);
            if let Some(binding) = plan.binding {
                self.publisher.store_binding(&binding).await?;
                (resolved.binding, resolved.capa_may_be_reconciling) = (binding, false);
            }
            let planned = match plan.action {
                NextAction::Mutate(planned) => planned,
                NextAction::Replan => {
                    rollout_lock = None;
                    continue;
                }
                NextAction::Idle => {
                    drop(rollout_lock);
                    return self.publish(&plan.report, plan.requeue, Some(&resolved)).await;
                }
                NextAction::Release => return self.release(plan.report).await,
                NextAction::HandBack => return self.hand_back(&plan.report, &resolved).await,
            };
            if planned.is_rollout() {
                if !environment.acquire_start_locks(&self.publisher.store.current()).await? {
                    return Ok(PoolOutcome::Interrupted);
                }
                // Stored first, so that a crash neither loses the attempt nor repeats it.
                let update = planned.attempt.clone().map(Box::new);
                let announced = PoolStatus { update, ..self.publisher.store.current().status.clone() };
                self.publisher.store_status(&announced).await?;
            }
            rollout_lock = None;
            if !self.check_preconditions(&planned, &resolved).await? {
                return Ok(PoolOutcome::Interrupted);
            }
            self.execute(&planned, &resolved, &aws, &mut observer.observed, &mut status).await;
        }
        let report = PlanReport::from_diagnostic(Reason::Updating.with_message("more changes follow"), &status);
        self.publish_unplanned(&report, Some(&resolved)).await
    }

    /// The last check before a mutation. A deletion does not trust the cache, which may lag behind a pause or a move.
    async fn check_preconditions(&mut self, planned: &PlannedMutation, resolved: &ResolvedPool) -> kube::Result<bool> {
        if planned.mutation.is_destructive() {
            let store = &mut self.publisher.store;
            let planned_version = store.current().meta.resource_version.clone();
            if !store.refresh().await? || store.current().meta.resource_version != planned_version {
                return Ok(false);
            }
            if let Some(name) = &resolved.binding.location.capi_cluster
                && self.environment.is_cluster_paused(&resolved.key.sibling(Kind::Cluster, name)).await?
            {
                return Ok(false);
            }
        }
        Ok(self.environment.may_mutate())
    }

    async fn execute(
        &mut self,
        planned: &PlannedMutation,
        resolved: &ResolvedPool,
        aws: &impl AwsApi,
        observed: &mut ObservedState,
        status: &mut PoolStatus,
    ) {
        let result = aws.mutate(&planned.mutation, &planned.token).await;
        for (query, query_result) in planned.record_result(&result, &resolved.binding, observed, status) {
            aws.cache_result(query, query_result).await;
        }
        match result {
            Ok(_) => {
                let is_spec_unchanged = resolved.binding.replacement.is_none()
                    && resolved.desired().is_some_and(|desired| status.synced.as_ref() == Some(&desired.digest));
                let cause = planned.attempt.as_ref().and_then(|attempt| attempt.cause.as_ref());
                self.publisher.events.extend(cause.and_then(events::describe_drift_repair));
                self.publisher.events.push(events::describe_mutation(planned, is_spec_unchanged));
            }
            Err(error) => tracing::warn!(mutation = planned.mutation.name(), %error, "AWS mutation failed"),
        }
    }

    async fn release(mut self, report: PlanReport) -> kube::Result<PoolOutcome> {
        let events: Vec<_> = report.diagnostics.iter().map(Event::from).chain(report.release_event).collect();
        self.publisher.remove_finalizer(events).await?;
        Ok(PoolOutcome::Released)
    }

    async fn hand_back(mut self, report: &PlanReport, resolved: &ResolvedPool) -> kube::Result<PoolOutcome> {
        let now = self.environment.now();
        if !self.publisher.publish_report(report, Some(resolved), now).await? {
            return Ok(PoolOutcome::Interrupted);
        }
        self.publisher.hand_back(now).await?;
        Ok(PoolOutcome::Ignored)
    }

    async fn publish_unplanned(
        self,
        report: &PlanReport,
        resolved: Option<&ResolvedPool>,
    ) -> kube::Result<PoolOutcome> {
        let (pool, environment) = (self.publisher.store.current(), self.environment);
        let requeue = plan::compute_requeue(report, &pool.status, &environment.policy().intervals, environment.now());
        self.publish(report, requeue, resolved).await
    }

    async fn publish(
        mut self,
        report: &PlanReport,
        requeue: PlannedRequeue,
        resolved: Option<&ResolvedPool>,
    ) -> kube::Result<PoolOutcome> {
        let is_current = self.publisher.publish_report(report, resolved, self.environment.now()).await?;
        let Some(resolved) = resolved else {
            return Ok(PoolOutcome::Published {
                requeue,
                is_current,
                owner: None,
                polled_groups: None,
                has_reached_aws: false,
                drain_task: None,
            });
        };
        self.copy_autoscaled_size(report, resolved).await?;
        let polled_groups = report.present_nodegroup().map(|nodegroup| {
            let names =
                if nodegroup.state.is_in_service() { nodegroup.auto_scaling_groups.clone() } else { Vec::new() };
            (Box::new(resolved.access.clone()), report.polled_groups.clone().unwrap_or(names))
        });
        let owner =
            if report.has_any_reason(&[Reason::Paused]) { None } else { self.parents.owner.map(|(key, _)| key) };
        Ok(PoolOutcome::Published {
            requeue,
            is_current,
            owner,
            polled_groups,
            has_reached_aws: true,
            drain_task: report.drain_task.clone(),
        })
    }

    /// Not during a rollout, when EKS raises the size temporarily (AS-8).
    async fn copy_autoscaled_size(&mut self, report: &PlanReport, resolved: &ResolvedPool) -> kube::Result<()> {
        let (Some((key, owner)), Some(nodegroup), Some(desired)) =
            (&self.parents.owner, report.present_nodegroup(), resolved.desired())
        else {
            return Ok(());
        };
        let size = nodegroup.settings.sizes.desired;
        let is_steady = matches!(nodegroup.state, NodegroupState::Active | NodegroupState::Degraded)
            && !self.publisher.store.current().is_changing_nodes();
        if is_steady && matches!(desired.size.desired, DesiredSize::Autoscaled { .. }) && owner.replicas != Some(size) {
            self.environment.copy_autoscaled_size(key, size).await?;
        }
        Ok(())
    }
}
