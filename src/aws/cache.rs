//! The cache of AWS reads that pools share, and the lifetime of each kind of response.

use super::AccountClient;
use crate::model::{
    account::AwsError,
    observed::{Query, QueryResult},
};
use futures::FutureExt;
use std::{
    sync::Arc,
    time::{Duration, Instant},
};

#[derive(Clone, Copy, Debug)]
pub struct CacheSettings {
    /// The maximum age of a response that is [`Freshness::Fresh`].
    pub fresh_age: Duration,
    pub ttl: Duration,
    /// For resources that rarely change.
    pub long_ttl: Duration,
    /// For resources that can only be deleted.
    pub immutable_ttl: Duration,
    /// For Auto Scaling groups, which the instance poll renews.
    pub instance_ttl: Duration,
    pub idle_timeout: Duration,
}

impl CacheSettings {
    pub fn with_uniform_ttl(ttl: Duration) -> Self {
        Self { fresh_age: ttl, ttl, long_ttl: ttl, immutable_ttl: ttl, instance_ttl: ttl, idle_timeout: ttl }
    }

    /// `None` for a query that is never cached.
    fn get_ttl(&self, query: &Query) -> Option<Duration> {
        match query {
            Query::AutoScalingGroup(_) => Some(self.instance_ttl),
            Query::Cluster(_)
            | Query::Template(_)
            | Query::Templates(())
            | Query::Parameter(_)
            | Query::NewestImage(_)
            | Query::SecurityGroups(_) => Some(self.ttl),
            Query::OfferedZones(_) | Query::ResourceExists(_) => Some(self.long_ttl),
            Query::Hooks(_) | Query::Role(_) | Query::RolePolicies(_) | Query::Subnets(_) => Some(self.long_ttl),
            Query::TemplateData(_) | Query::Image(_) | Query::Architectures(_) | Query::InstanceCapacity(_) => {
                Some(self.immutable_ttl)
            }
            _ => None,
        }
    }
}

impl moka::Expiry<Query, Entry> for CacheSettings {
    fn expire_after_create(&self, query: &Query, entry: &Entry, now: Instant) -> Option<Duration> {
        Some(self.get_ttl(query)?.saturating_sub(now.saturating_duration_since(entry.requested_at)))
    }

    fn expire_after_update(&self, query: &Query, entry: &Entry, now: Instant, _: Option<Duration>) -> Option<Duration> {
        self.expire_after_create(query, entry, now)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// Any response that has not expired.
    Cached,
    /// Recent enough to base a mutation on, but still shared by pools that are created together.
    Fresh,
    /// Bypasses the cache.
    Now,
}

pub struct CachedResult {
    pub result: QueryResult,
    pub is_fresh: bool,
}

#[derive(Clone)]
pub(super) struct Entry {
    requested_at: Instant,
    result: QueryResult,
}

pub(super) type ResponseCache = moka::future::Cache<Query, Entry>;

pub(super) fn create_cache(settings: CacheSettings) -> ResponseCache {
    ResponseCache::builder().expire_after(settings).time_to_idle(settings.idle_timeout).build()
}

impl AccountClient {
    pub async fn read(&self, query: &Query, freshness: Freshness) -> Result<CachedResult, AwsError> {
        let result = self.read_through_cache(query, freshness).await;
        if let Err(error) = &result {
            tracing::warn!(region = self.state.access.region, ?query, class = ?error.class, %error, "AWS read failed");
        }
        result
    }

    async fn read_through_cache(&self, query: &Query, freshness: Freshness) -> Result<CachedResult, AwsError> {
        let settings = &self.shared.settings.cache;
        if settings.get_ttl(query).is_none() {
            return Ok(CachedResult { result: self.fetch(query).await?, is_fresh: true });
        }
        let is_fresh = |entry: &Entry| entry.requested_at.elapsed() <= settings.fresh_age;
        let cached = match freshness {
            Freshness::Cached => self.state.cache.get(query).await,
            Freshness::Fresh => self.state.cache.get(query).await.filter(is_fresh),
            Freshness::Now => None,
        };
        let entry = match (cached, query, freshness) {
            (Some(entry), ..) => entry,
            (None, Query::Template(id), Freshness::Cached) => self.find_template_in_listing(id).await?,
            (None, ..) => {
                self.state.cache.invalidate(query).await;
                self.get_or_fetch(query).await?
            }
        };
        Ok(CachedResult { is_fresh: freshness != Freshness::Cached || is_fresh(&entry), result: entry.result })
    }

    /// Concurrent callers share one request. An error is not cached.
    async fn get_or_fetch(&self, query: &Query) -> Result<Entry, AwsError> {
        let requested_at = Instant::now();
        let fetch_entry = async { Ok(Entry { requested_at, result: self.fetch(query).await? }) };
        self.state.cache.try_get_with_by_ref(query, fetch_entry).boxed().await.map_err(Arc::unwrap_or_clone)
    }

    /// In steady state, one listing of the region's launch templates serves every pool.
    async fn find_template_in_listing(&self, id: &str) -> Result<Entry, AwsError> {
        let Entry { requested_at, result } = self.get_or_fetch(&Query::Templates(())).await?;
        match result {
            QueryResult::Templates(ref templates) if let Some(template) = templates.get(id) => {
                Ok(Entry { requested_at, result: QueryResult::Template(template.clone()) })
            }
            _ => self.get_or_fetch(&Query::Template(id.to_owned())).await,
        }
    }

    /// Stores the state that a successful mutation has produced.
    pub async fn cache_result(&self, query: Query, result: QueryResult) {
        if self.shared.settings.cache.get_ttl(&query).is_some() {
            self.state.cache.insert(query, Entry { requested_at: Instant::now(), result }).await;
        }
    }

    /// Reads up to 100 Auto Scaling groups in one request, caches them, and returns the names of those that changed.
    pub async fn poll_auto_scaling_groups(&self, names: &[String]) -> Result<Vec<String>, AwsError> {
        let requested_at = Instant::now();
        let mut groups = self.open_calls().await?.describe_auto_scaling_groups(names).boxed().await?;
        let mut changed_names = Vec::new();
        for name in names {
            let query = Query::AutoScalingGroup(name.clone());
            let result = QueryResult::AutoScalingGroup(groups.remove(name).into());
            let cached = self.state.cache.get(&query).await;
            if cached.as_ref().is_some_and(|cached| cached.requested_at > requested_at) {
                continue;
            }
            if cached.is_none_or(|cached| cached.result != result) {
                changed_names.push(name.clone());
            }
            self.state.cache.insert(query, Entry { requested_at, result }).await;
        }
        Ok(changed_names)
    }
}
