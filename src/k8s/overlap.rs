//! Gives each object one manager when the shards of several installations select it.
//!
//! Every installation derives the same assignment from the validating webhook configurations.

use super::{installation::Installation, shard::Shard, watch::watch_with_relist};
use crate::{api::object::Meta, util::text::join_items};
use anyhow::Context as _;
use futures::StreamExt;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};
use tokio::sync::watch;

/// The part of its own shard that an installation leaves to others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exclusions {
    /// The shards of the overlapping installations that take precedence.
    preceding_shards: Vec<Shard>,
    /// Set while an upgrade changes the shard. Other installations then manage what is outside the registered one.
    registered_shard: Option<Shard>,
}

pub struct ShardOverlap {
    name: String,
    shard: Shard,
    /// How long another installation may continue to reconcile an object after losing it.
    pub handover_delay: Duration,
    /// By name, including this one.
    installations: Mutex<BTreeMap<String, Installation>>,
    exclusions: watch::Sender<Exclusions>,
}

impl ShardOverlap {
    pub fn new(name: String, shard: Shard, handover_delay: Duration) -> Self {
        Self { name, shard, handover_delay, installations: Mutex::default(), exclusions: watch::Sender::default() }
    }

    /// Whether another installation manages the pool or EKSConfig that has `metadata`.
    pub fn is_excluded(&self, metadata: &Meta) -> bool {
        let exclusions = self.exclusions.borrow();
        exclusions.preceding_shards.iter().any(|shard| shard.selects_object(metadata))
            || exclusions.registered_shard.as_ref().is_some_and(|shard| !shard.selects_object(metadata))
    }

    pub fn subscribe_to_exclusions(&self) -> watch::Receiver<Exclusions> {
        self.exclusions.subscribe()
    }

    /// The other installations whose shards can select an object of this one's.
    pub fn list_overlapping(&self) -> Vec<Installation> {
        let is_overlapping = |other: &&Installation| other.name != self.name && other.shard.overlaps(&self.shard);
        self.installations.lock().values().filter(is_overlapping).cloned().collect()
    }

    /// Reads the current installations, and returns the task that follows their changes. The task never returns.
    pub async fn start_watch(self: Arc<Self>, client: Client) -> anyhow::Result<impl Future<Output = ()> + Send> {
        let api = Api::all_with(client, &ApiResource::erase::<ValidatingWebhookConfiguration>(&()));
        let listed = api.list(&ListParams::default()).await;
        let listed = listed.context("cannot list ValidatingWebhookConfiguration objects: check the operator's RBAC")?;
        listed.iter().for_each(|configuration| self.record_configuration(configuration));
        Ok(async move { self.run_watch(api).await })
    }

    async fn run_watch(&self, api: Api<DynamicObject>) {
        let mut events = watch_with_relist(api, watcher::Config::default());
        let mut listed_names = BTreeSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed_names.clear(),
                Ok(Event::InitApply(configuration)) => {
                    listed_names.insert(configuration.name_any());
                    self.record_configuration(&configuration);
                }
                Ok(Event::InitDone) => self.update(|known| known.retain(|name, _| listed_names.contains(name))),
                Ok(Event::Apply(configuration)) => self.record_configuration(&configuration),
                Ok(Event::Delete(configuration)) => self.update(|known| drop(known.remove(&configuration.name_any()))),
                Err(error) => tracing::warn!(kind = "ValidatingWebhookConfiguration", %error, "watch failed"),
            }
        }
    }

    /// An emptied configuration keeps its last shard, because its operator is about to register it again.
    fn record_configuration(&self, configuration: &DynamicObject) {
        if let Some(installation) = Installation::from_webhook_configuration(configuration) {
            self.update(|known| drop(known.insert(installation.name.clone(), installation)));
        }
    }

    fn update(&self, modify: impl FnOnce(&mut BTreeMap<String, Installation>)) {
        let previous_overlapping = self.list_overlapping();
        modify(&mut self.installations.lock());
        let overlapping = self.list_overlapping();
        if overlapping != previous_overlapping && !overlapping.is_empty() {
            tracing::warn!(
                shard = %self.shard,
                installations = join_items(&overlapping, ", "),
                "the shard overlaps other installations, and the oldest one manages each object: \
                 give each installation a distinct --namespace or --watch-filter"
            );
        }
        let exclusions = self.compute_exclusions(overlapping);
        if *self.exclusions.borrow() != exclusions {
            self.exclusions.send_replace(exclusions);
        }
    }

    fn compute_exclusions(&self, overlapping: Vec<Installation>) -> Exclusions {
        if overlapping.is_empty() {
            return Exclusions::default();
        }
        let own = self.installations.lock().get(&self.name).cloned();
        // The others cannot see an installation that is not registered, so all of them take precedence over it.
        let is_preceding = |other: &Installation| own.as_ref().is_none_or(|own| other.precedes(own));
        Exclusions {
            preceding_shards: overlapping.into_iter().filter(is_preceding).map(|other| other.shard).collect(),
            registered_shard: own.map(|own| own.shard).filter(|registered| *registered != self.shard),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::names;
    use jiff::Timestamp;

    /// `text` is `NAMESPACE/FILTER`, where an empty part is unrestricted.
    fn parse_shard(text: &str) -> Shard {
        let mut parts = text.split('/').map(|part| (!part.is_empty()).then(|| part.to_owned()));
        Shard { namespace: parts.next().unwrap(), watch_filter: parts.next().unwrap() }
    }

    #[test]
    fn oldest_installation_manages_each_object() {
        let objects = [("a", "x"), ("a", "y"), ("b", "x")].map(|(namespace, filter)| Meta {
            namespace: namespace.into(),
            labels: [(names::WATCH_FILTER_LABEL.into(), filter.into())].into(),
            ..Meta::default()
        });
        // The registered installations are ordered from oldest to newest.
        for (own_shard, registered, expected_excluded) in [
            ("/", [("own", "/"), ("other", "/")].as_slice(), [false, false, false]),
            ("/", &[("other", "/"), ("own", "/")], [true, true, true]),
            ("/", &[("other", "a/"), ("own", "/")], [true, true, false]),
            ("/", &[("other", "/x"), ("own", "/")], [true, false, true]),
            ("a/", &[("other", "b/"), ("own", "a/")], [false, false, false]),
            ("/", &[("other", "a/y")], [false, true, false]),
            ("/", &[("own", "a/"), ("other", "b/")], [false, false, true]),
            ("/", &[("own", "a/")], [false, false, false]),
        ] {
            let overlap = ShardOverlap::new("own".into(), parse_shard(own_shard), Duration::ZERO);
            for (second, (name, shard)) in (0..).zip(registered) {
                let (name, created_at) = (name.to_string(), Timestamp::from_second(second).ok());
                let installation = Installation { name, created_at, shard: parse_shard(shard), ..Default::default() };
                overlap.update(|known| drop(known.insert(installation.name.clone(), installation)));
            }
            let excluded = objects.each_ref().map(|metadata| overlap.is_excluded(metadata));
            assert_eq!(excluded, expected_excluded, "shard {own_shard} among {registered:?}");
        }
    }
}
