//! A planned AWS mutation, and what its result changes for the rest of the reconcile.

use super::effects;
use crate::{
    api::{
        binding::Binding,
        status::{PoolStatus, UpdateRecord, UpdateState},
    },
    model::{
        account::{AwsError, ErrorClass},
        mutation::{AwsMutation, FieldChange, MutationResponse},
        observed::{ObservedState, Query, QueryResult},
    },
};

#[derive(Clone, Debug)]
pub struct PlannedMutation {
    pub mutation: AwsMutation,
    /// The same for a repeat of this mutation, and different for a deliberate new attempt.
    pub token: String,
    pub changes: Vec<FieldChange>,
    /// For an EKS update: the record to keep in status, so that the update can be tracked.
    pub attempt: Option<UpdateRecord>,
}

impl PlannedMutation {
    pub(super) fn new(mutation: AwsMutation, changes: Vec<FieldChange>) -> Self {
        Self { mutation, token: String::new(), changes, attempt: None }
    }

    pub fn is_rollout(&self) -> bool {
        matches!(self.mutation, AwsMutation::UpdateNodegroupVersion(..))
    }

    /// Records `result` in `observed` and `status`, and returns the query results that the mutation made true.
    pub fn record_result(
        &self,
        result: &Result<MutationResponse, AwsError>,
        binding: &Binding,
        observed: &mut ObservedState,
        status: &mut PoolStatus,
    ) -> Vec<(Query, QueryResult)> {
        let response = match result {
            Ok(response) => response,
            Err(error) => {
                // A rollout that may have started stays recorded. One that was rejected is not an attempt.
                if self.is_rollout() && error.class == ErrorClass::Unavailable {
                    status.update = self.attempt.clone().map(Box::new);
                }
                observed.failed_mutations.insert(self.mutation.key(), error.clone());
                return Vec::new();
            }
        };
        if let (MutationResponse::Update(update), Some(attempt)) = (response, self.attempt.clone()) {
            let record = if self.is_rollout() { &mut status.update } else { &mut status.config_update };
            let id = Some(update.id.clone());
            *record = Some(Box::new(UpdateRecord { id, state: UpdateState::InProgress, ..attempt }));
        }
        let results = effects::predict_query_results(&self.mutation, response, binding, observed);
        for (query, result) in &results {
            observed.insert_result(query.clone(), Ok(result.clone()));
        }
        results
    }
}
