//! The AWS operations that a reconcile uses, so that tests can run it against a model.

use crate::{
    api::{binding::NodegroupLocation, diagnostic::Diagnostic},
    aws::{AccountClient, CachedResult, Freshness},
    model::{
        account::{AwsError, EksCluster},
        mutation::{AwsMutation, MutationResponse},
        observed::{Query, QueryResult},
    },
    userdata::ClusterJoin,
};

pub trait AwsApi: Send + Sync {
    fn read(&self, query: &Query, freshness: Freshness) -> impl Future<Output = Result<CachedResult, AwsError>> + Send;

    fn mutate(
        &self,
        mutation: &AwsMutation,
        token: &str,
    ) -> impl Future<Output = Result<MutationResponse, AwsError>> + Send;

    /// Caches a result that a mutation has made true.
    fn cache_result(&self, query: Query, result: QueryResult) -> impl Future<Output = ()> + Send;
}

impl AwsApi for AccountClient {
    async fn read(&self, query: &Query, freshness: Freshness) -> Result<CachedResult, AwsError> {
        AccountClient::read(self, query, freshness).await
    }

    async fn mutate(&self, mutation: &AwsMutation, token: &str) -> Result<MutationResponse, AwsError> {
        AccountClient::mutate(self, mutation, token).await
    }

    async fn cache_result(&self, query: Query, result: QueryResult) {
        AccountClient::cache_result(self, query, result).await;
    }
}

/// What a node needs in order to join the cluster.
pub async fn read_cluster_join(
    account: &AccountClient,
    location: &NodegroupLocation,
    freshness: Freshness,
) -> Result<ClusterJoin, Diagnostic> {
    let response = account.read(&Query::Cluster(location.cluster.clone()), freshness).await;
    match response.map_err(|error| Diagnostic::from(&error))?.result {
        QueryResult::Cluster(ref cluster) if let Some(cluster) = cluster.as_ref() => cluster.to_cluster_join(),
        _ => Err(EksCluster::report_not_found(location)),
    }
}
