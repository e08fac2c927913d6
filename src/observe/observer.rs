//! Alternates between planning and reading what the planner lacks.

use super::{aws_api::AwsApi, fleet, sequence};
use crate::{
    api::diagnostic::{Reason, Severity},
    aws::Freshness,
    k8s::client::ObjectReader,
    model::{
        desired::ResolvedPool,
        mutation::{AwsMutation, TagTarget},
        observed::{ObservedState, Query, QueryResult},
        workload::{WorkloadError, WorkloadQuery, WorkloadResult},
    },
    plan::{self, NextAction, Plan, PlanRequest},
    resolve::AccessSettings,
};
use jiff::Timestamp;

pub trait WorkloadReader: Sync {
    fn read_workload(
        &self,
        pool: &ResolvedPool,
        query: &WorkloadQuery,
    ) -> impl Future<Output = Result<WorkloadResult, WorkloadError>> + Send;
}

pub struct Observer<'a, A, O, W> {
    pub observed: ObservedState,
    aws: &'a A,
    objects: &'a O,
    workload: &'a W,
    settings: &'a AccessSettings,
    freshness: Freshness,
    /// Queries whose cached results are too old to decide a mutation.
    stale_queries: Vec<Query>,
}

impl<'a, A: AwsApi, O: ObjectReader, W: WorkloadReader> Observer<'a, A, O, W> {
    pub fn new(
        aws: &'a A,
        objects: &'a O,
        workload: &'a W,
        settings: &'a AccessSettings,
        freshness: Freshness,
    ) -> Self {
        Self {
            observed: ObservedState::default(),
            aws,
            objects,
            workload,
            settings,
            freshness,
            stale_queries: Vec::new(),
        }
    }

    /// Cached results are used only if no change is needed. Otherwise they are fetched again.
    pub async fn observe_and_plan(
        &mut self,
        request: PlanRequest<'_>,
        read_clock: impl Fn() -> Timestamp,
    ) -> kube::Result<Plan> {
        // Every plan needs this, so answering it first saves a run of the planner.
        self.fetch_result(Query::Stages(()), request, read_clock()).await?;
        loop {
            match plan::plan_pool(request, &self.observed, read_clock()) {
                Err(query) => self.fetch_result(query, request, read_clock()).await?,
                Ok(plan) if self.stale_queries.is_empty() || !needs_fresh_results(&plan) => return Ok(plan),
                Ok(_) => {
                    let stale_queries = std::mem::take(&mut self.stale_queries);
                    self.observed.invalidate_queries(|query| stale_queries.contains(query));
                    self.freshness = Freshness::Fresh;
                }
            }
        }
    }

    async fn fetch_result(&mut self, query: Query, request: PlanRequest<'_>, now: Timestamp) -> kube::Result<()> {
        if let Some(result) = sequence::answer_query(&query, request.pool, self.objects, now).await? {
            self.observed.insert_result(query, Ok(result));
            return Ok(());
        }
        if let Some(result) = fleet::answer_query(&query, request.pool, self.objects, self.settings).await? {
            tracing::debug!(?query, "answered a query from the other pools");
            self.observed.insert_result(query, Ok(result));
            return Ok(());
        }
        if let Query::Workload(workload_query) = &query {
            let result = self.workload.read_workload(request.pool, workload_query).await;
            match &result {
                Ok(_) => tracing::debug!("answered a query from the workload cluster"),
                Err(error) => tracing::warn!(%error, "workload cluster query failed"),
            }
            self.observed.insert_result(query, Ok(QueryResult::Workload(result.into())));
            return Ok(());
        }
        // During an update, instances change more often than the batched poll runs.
        let binding = &request.pool.binding;
        let is_changing =
            request.status.has_open_update() || binding.replacement.is_some() || binding.deletion_drain.is_some();
        let is_volatile = is_changing && matches!(query, Query::AutoScalingGroup(_));
        let response = self.aws.read(&query, if is_volatile { Freshness::Now } else { self.freshness }).await;
        let is_fresh = response.as_ref().map(|response| response.is_fresh).ok();
        tracing::debug!(?query, is_fresh, "answered a query from AWS");
        if is_fresh == Some(false) {
            self.stale_queries.push(query.clone());
        }
        self.observed.insert_result(query, response.map(|response| response.result));
        Ok(())
    }
}

fn needs_fresh_results(plan: &Plan) -> bool {
    match &plan.action {
        // These follow from the node group alone, which is never cached.
        NextAction::Mutate(planned) => !matches!(
            planned.mutation,
            AwsMutation::UpdateNodegroupConfig(..)
                | AwsMutation::Tag(TagTarget::Nodegroup { .. }, _)
                | AwsMutation::Untag(TagTarget::Nodegroup { .. }, _)
        ),
        NextAction::Release | NextAction::HandBack | NextAction::Replan => true,
        NextAction::Idle => {
            plan.report.has_severity(Severity::Stalled)
                || plan.report.has_any_reason(&[Reason::WaitingForControlPlane, Reason::AwsUnavailable])
        }
    }
}
