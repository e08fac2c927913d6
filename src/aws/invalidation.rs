//! Discards cached responses that another pool has shown to be out of date.

use super::AwsClients;
use crate::model::observed::Query;

impl AwsClients {
    /// Discards what every launch template alias, recommended AMI and control plane version resolved to.
    pub async fn invalidate_followed_versions(&self) {
        let accounts: Vec<_> = self.accounts.iter().map(|(_, account)| account).collect();
        for account in accounts {
            let queries: Vec<_> =
                account.cache.iter().map(|(query, _)| query).filter(|query| is_followed(query)).collect();
            for query in queries {
                account.cache.invalidate(query.as_ref()).await;
            }
        }
    }
}

fn is_followed(query: &Query) -> bool {
    matches!(
        query,
        Query::Template(_) | Query::Templates(()) | Query::Parameter(_) | Query::NewestImage(_) | Query::Cluster(_)
    )
}
