//! Answers the planner's queries about RolloutSequences.

use crate::{
    k8s::client::ObjectReader,
    model::{
        desired::ResolvedPool,
        observed::{Query, QueryResult},
        sequence::SequenceIndex,
    },
};
use jiff::Timestamp;

/// Returns `None` for a query that is not about sequences.
pub async fn answer_query(
    query: &Query,
    pool: &ResolvedPool,
    objects: &impl ObjectReader,
    now: Timestamp,
) -> kube::Result<Option<QueryResult>> {
    if !query.is_about_sequences() {
        return Ok(None);
    }
    let answer = |index: &SequenceIndex| {
        let stages = index.find_stages(&pool.key, &pool.labels);
        match query {
            Query::Stages(()) => Some(QueryResult::Stages(index.describe_stages(&stages).into())),
            Query::SourceVersions(source) => {
                Some(QueryResult::SourceVersions(index.read_source_versions(&stages, source).into()))
            }
            Query::StageWait(request) => {
                Some(QueryResult::StageWait(index.find_wait(&pool.key, &stages, request, now).into()))
            }
            _ => None,
        }
    };
    objects.read_sequences(answer).await
}
