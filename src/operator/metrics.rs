//! The metrics registry. No label contains an error's text, and only the per-pool series contain an object's name.

use super::pool_metrics::{register_pool_counts, register_pool_series};
use crate::k8s::cache::ObjectCache;
use prometheus_client::{
    encoding::text::{encode, encode_registry},
    registry::Registry,
};
use std::sync::Arc;

pub fn create_registry() -> Registry {
    Registry::with_prefix("ekspool")
}

pub struct MetricsExporter {
    /// The metrics of the lower layers.
    pub registry: Registry,
    pub cache: Arc<ObjectCache>,
    pub has_pool_series: bool,
}

impl MetricsExporter {
    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let pools = self.cache.list_pools(|pool| pool.meta.is_claimed());
        let mut pool_registry = create_registry();
        register_pool_counts(&mut pool_registry, &pools);
        if self.has_pool_series {
            register_pool_series(&mut pool_registry, &pools);
        }
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)?;
        encode(&mut text, &pool_registry)?;
        Ok(text)
    }
}
