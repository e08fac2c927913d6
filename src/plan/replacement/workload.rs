//! Typed access to the results of workload cluster queries.

use crate::{
    api::diagnostic::{Diagnostic, Reason},
    model::{
        observed::{PlanError, PlanResult},
        workload::{
            DrainProgress, DrainTask, NodeSummary, PlacementRequest, ProviderIds, WorkloadError, WorkloadQuery,
            WorkloadResult,
        },
    },
    plan::input::PlanInput,
};

pub fn report_error(input: &PlanInput, error: &WorkloadError) -> Diagnostic {
    let cluster = &input.binding.location.cluster;
    match error {
        WorkloadError::Denied(detail) => Reason::WorkloadAccessDenied.with_message(format!(
            "EKS cluster {cluster} denied access: {detail}; `ekspool doctor` prints how to grant it"
        )),
        WorkloadError::Unreachable(detail) => {
            Reason::WorkloadClusterUnreachable.with_message(format!("EKS cluster {cluster} is unreachable: {detail}"))
        }
    }
}

fn read_result<'a, T>(
    input: &PlanInput<'a>,
    query: WorkloadQuery,
    extract: impl FnOnce(&'a WorkloadResult) -> Option<T>,
) -> PlanResult<T> {
    let result = input.observed.workload(Box::new(query))?.as_ref().map_err(|error| report_error(input, error))?;
    let mismatch = || WorkloadError::Unreachable("the result does not match its query".into());
    extract(result).ok_or_else(|| PlanError::Blocked(report_error(input, &mismatch())))
}

pub fn check_access(input: &PlanInput) -> PlanResult {
    read_result(input, WorkloadQuery::Access, |_| Some(()))
}

pub fn read_nodes<'a>(input: &PlanInput<'a>, ids: &ProviderIds) -> PlanResult<&'a NodeSummary> {
    read_result(input, WorkloadQuery::Nodes(ids.clone()), |result| match result {
        WorkloadResult::Nodes(summary) => Some(summary),
        _ => None,
    })
}

pub fn check_placement(input: &PlanInput, request: PlacementRequest) -> PlanResult<Vec<Diagnostic>> {
    read_result(input, WorkloadQuery::Placement(request), |result| match result {
        WorkloadResult::Placement(diagnostics) => Some(diagnostics.clone()),
        _ => None,
    })
}

pub fn read_drain_progress<'a>(input: &PlanInput<'a>, task: &DrainTask) -> PlanResult<&'a DrainProgress> {
    read_result(input, WorkloadQuery::Drain(task.clone()), |result| match result {
        WorkloadResult::Drain(progress) => Some(progress),
        _ => None,
    })
}

pub fn list_remaining_pods<'a>(input: &PlanInput<'a>, ids: &ProviderIds) -> PlanResult<&'a [String]> {
    read_result(input, WorkloadQuery::RemainingPods(ids.clone()), |result| match result {
        WorkloadResult::RemainingPods(pods) => Some(pods.as_slice()),
        _ => None,
    })
}
