//! An installation of the operator, as its webhook configuration describes it. A sharded cluster has several.

use super::shard::Shard;
use crate::api::{kind::Kind, names};
use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use std::fmt;

/// The match condition that limits a webhook to the objects that ekspool manages.
pub const MANAGED_CONDITION_NAME: &str = "concerns-ekspool";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Installation {
    pub name: String,
    pub created_at: Option<Timestamp>,
    pub shard: Shard,
    /// True if the webhook also claims pools without the managed label.
    pub claims_all_pools: bool,
    /// Comma-separated.
    pub standalone_namespaces: Option<String>,
}

impl Installation {
    /// `None` if `configuration` does not have ekspool's pool webhook.
    pub fn from_webhook_configuration(configuration: &DynamicObject) -> Option<Self> {
        let webhook_name = format!("{}.ekspool.dev", Kind::Pool.resource().plural);
        let webhooks = configuration.data["webhooks"].as_array()?;
        let webhook = webhooks.iter().find(|webhook| webhook["name"] == webhook_name)?;
        let get_selector_value =
            |selector: &str, label: &str| webhook[selector]["matchLabels"][label].as_str().map(str::to_owned);
        let mut conditions = webhook["matchConditions"].as_array().into_iter().flatten();
        Some(Self {
            name: configuration.name_any(),
            created_at: configuration.creation_timestamp().map(|time| time.0),
            shard: Shard {
                namespace: get_selector_value("namespaceSelector", "kubernetes.io/metadata.name"),
                watch_filter: get_selector_value("objectSelector", names::WATCH_FILTER_LABEL),
            },
            claims_all_pools: !conditions.any(|condition| condition["name"] == MANAGED_CONDITION_NAME),
            standalone_namespaces: configuration.annotations().get(names::STANDALONE_NAMESPACES).cloned(),
        })
    }

    /// Whether this installation manages the objects that both select. The older one does, so that a new installation
    /// with other credentials or settings never takes over a pool.
    pub fn precedes(&self, other: &Self) -> bool {
        (self.created_at, &self.name) < (other.created_at, &other.name)
    }
}

impl fmt::Display for Installation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name, self.shard)
    }
}
