//! The index of the RolloutSequences, and the watches that keep it up to date.
//!
//! A sequence orders the pools of all shards, so it has its own watch of all pools and namespaces. That watch runs only
//! while a sequence exists.

use super::{
    cache::ObjectCache,
    client::{ApiClient, into_json},
    watch::{Watch, WatchSettings},
};
use crate::{
    api::{
        kind::Kind,
        object::{Meta, Pool, RolloutSequence},
    },
    model::sequence::SequenceIndex,
};
use anyhow::Context as _;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use kube::runtime::watcher::{self, Event};
use parking_lot::RwLock;
use serde_json::Value;
use std::{collections::HashSet, sync::Arc, time::Duration};
use tokio::sync::{SetOnce, watch};

/// Small pages limit the memory peak of a list.
const PAGE_SIZE: u32 = 100;
const WATCH_RETRY_DELAY: Duration = Duration::from_secs(2);
/// Less than the default settle period, so that a sequence applied together with its CRD orders the same apply's edits.
const MAX_DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);

pub struct SequenceStore {
    index: RwLock<SequenceIndex>,
    changes: watch::Sender<()>,
}

impl Default for SequenceStore {
    fn default() -> Self {
        let mut index = SequenceIndex::default();
        index.is_incomplete = true;
        Self { index: RwLock::new(index), changes: watch::Sender::new(()) }
    }
}

impl SequenceStore {
    /// `read` must not use the [`ObjectCache`], whose lock is acquired before this one.
    pub fn read<T>(&self, read: impl FnOnce(&SequenceIndex) -> T) -> T {
        read(&self.index.read())
    }

    pub fn edit(&self, edit: impl FnOnce(&mut SequenceIndex)) {
        edit(&mut self.index.write());
        self.notify();
    }

    pub fn notify(&self) {
        self.changes.send_replace(());
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Applies this shard's version of a pool ahead of the watch, so that a gate sees the rollout that has just started.
    pub(super) fn update_pool_if_present(&self, pool: &Arc<Pool>) {
        let mut index = self.index.write();
        if index.find_pool(&pool.key).is_some() {
            index.insert_pool(pool.clone());
            self.notify();
        }
    }

    async fn wait_until(&self, predicate: impl Fn(&SequenceIndex) -> bool) {
        let mut changes = self.subscribe();
        while !self.read(&predicate) && changes.changed().await.is_ok() {}
    }
}

impl ObjectCache {
    /// Whether other operator installations may serve other pools.
    pub fn is_sharded(&self) -> bool {
        !self.shard.is_unrestricted()
    }
}

impl ApiClient {
    /// Empty if the CRD is not installed.
    pub async fn list_sequences(&self) -> kube::Result<Vec<Arc<RolloutSequence>>> {
        if !self.serves_sequences().await? {
            return Ok(Vec::new());
        }
        self.list(Kind::RolloutSequence, "", |object| Some(parse_sequence(&object))).await
    }

    /// Uses discovery, which needs no permission: a list would be forbidden under the RBAC of an earlier release.
    async fn serves_sequences(&self) -> kube::Result<bool> {
        let resource = Kind::RolloutSequence.resource();
        match self.0.list_api_group_resources(&resource.api_version).await {
            Ok(list) => Ok(list.resources.iter().any(|served| served.name == resource.plural)),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Builds an index of `sequences` from uncached lists of all pools and, if a selector needs them, all namespaces.
    pub async fn load_sequence_index(&self, sequences: Vec<Arc<RolloutSequence>>) -> kube::Result<SequenceIndex> {
        let mut index = SequenceIndex::default();
        sequences.into_iter().for_each(|sequence| index.insert_sequence(sequence));
        if index.list_sequences().any(|sequence| sequence.has_namespace_selector()) {
            for namespace in self.list(Kind::Namespace, "", |object| Some(Meta::from_json(&object))).await? {
                index.insert_namespace(&namespace.name, namespace.labels);
            }
        }
        if index.has_sequences() {
            for pool in self.list(Kind::Pool, "", |object| Some(parse_pool(&object))).await? {
                index.insert_pool(pool);
            }
        }
        Ok(index)
    }
}

fn parse_sequence(object: &Value) -> Arc<RolloutSequence> {
    Arc::new(RolloutSequence::from_json(Kind::RolloutSequence, object))
}

fn parse_pool(object: &Value) -> Arc<Pool> {
    Arc::new(Pool::from_json(Kind::Pool, object))
}

/// Fails if the CRD is installed and its objects cannot be listed.
pub(super) async fn create_watch(cache: &Arc<ObjectCache>, settings: WatchSettings) -> anyhow::Result<Watch> {
    let listed = cache.client.list_sequences().await;
    let sequences = listed.context("cannot list RolloutSequence objects: check the operator's RBAC")?;
    cache.sequences.edit(|index| sequences.into_iter().for_each(|sequence| index.insert_sequence(sequence)));
    let synced = Arc::new(SetOnce::new());
    let (cache, task_synced) = (cache.clone(), synced.clone());
    let task = async move {
        let signal_sync = async {
            cache.sequences.wait_until(|index| !index.is_loading()).await;
            task_synced.set(()).ok();
        };
        tokio::join!(watch_sequences(&cache, settings), watch_members(&cache), signal_sync);
    };
    Ok(Watch { name: "watch of RolloutSequence objects".into(), task: task.boxed(), synced })
}

/// A watch event with its object as JSON.
enum Change {
    Applied(Value),
    Deleted(Box<Meta>),
    ListComplete,
}

/// The caller must stop at the first error, after which changes may have been missed.
fn watch_all(client: &ApiClient, kind: Kind) -> impl Stream<Item = watcher::Result<(Kind, Change)>> + use<> {
    let api = client.api(kind, kind.versions()[0], "");
    watcher::watcher(api, watcher::Config::default().page_size(PAGE_SIZE)).try_filter_map(move |event| {
        let change = match event {
            Event::Init => None,
            Event::InitApply(object) | Event::Apply(object) => Some(Change::Applied(into_json(object))),
            Event::Delete(object) => Some(Change::Deleted(Box::new(Meta::from_json(&into_json(object))))),
            Event::InitDone => Some(Change::ListComplete),
        };
        std::future::ready(Ok(change.map(|change| (kind, change))))
    })
}

/// The sequences that were last seen stay in effect while the watch is interrupted.
async fn watch_sequences(cache: &ObjectCache, settings: WatchSettings) {
    loop {
        match cache.client.serves_sequences().await {
            Ok(true) => {
                if let Err(error) = apply_sequence_changes(cache).await {
                    tracing::warn!(kind = %Kind::RolloutSequence, %error, "watch failed");
                }
            }
            Ok(false) if cache.sequences.read(SequenceIndex::has_sequences) => {
                // Discovery may also omit the group while an API server starts, but a list then does not return 404.
                let api = cache.client.api(Kind::RolloutSequence, Kind::RolloutSequence.versions()[0], "");
                if let Err(kube::Error::Api(status)) = api.list_metadata(&Default::default()).await
                    && status.code == 404
                {
                    cache.sequences.edit(|index| index.retain_sequences(|_| false));
                }
            }
            Ok(false) => {}
            Err(error) => tracing::warn!(kind = %Kind::RolloutSequence, %error, "discovery failed"),
        }
        tokio::time::sleep(settings.crd_discovery_interval.min(MAX_DISCOVERY_INTERVAL)).await;
    }
}

async fn apply_sequence_changes(cache: &ObjectCache) -> watcher::Result<()> {
    let mut changes = watch_all(&cache.client, Kind::RolloutSequence).boxed();
    let mut listed_names = Some(HashSet::new());
    while let Some((_, change)) = changes.try_next().await? {
        cache.sequences.edit(|index| match change {
            Change::Applied(object) => {
                let sequence = parse_sequence(&object);
                if let Some(names) = &mut listed_names {
                    names.insert(sequence.key.name.clone());
                }
                index.insert_sequence(sequence);
            }
            Change::Deleted(meta) => index.retain_sequences(|name| name != meta.name),
            Change::ListComplete => {
                if let Some(names) = listed_names.take() {
                    index.retain_sequences(|name| names.contains(name));
                }
            }
        });
    }
    Ok(())
}

async fn watch_members(cache: &ObjectCache) {
    let store = &cache.sequences;
    loop {
        store.wait_until(SequenceIndex::has_sequences).await;
        let result = tokio::select! {
            result = apply_member_changes(cache) => result,
            () = store.wait_until(|index| !index.has_sequences()) => Ok(()),
        };
        store.edit(|index| {
            index.is_incomplete = true;
            index.clear_pools();
        });
        if let Err(error) = result {
            tracing::warn!(%error, "the watch of all pools and namespaces failed, so no rollout starts until it resumes");
            tokio::time::sleep(WATCH_RETRY_DELAY).await;
        }
    }
}

async fn apply_member_changes(cache: &ObjectCache) -> watcher::Result<()> {
    let mut unlisted_kinds = HashSet::from([Kind::Pool, Kind::Namespace]);
    let mut changes = stream::select_all(unlisted_kinds.iter().map(|kind| watch_all(&cache.client, *kind).boxed()));
    while let Some((kind, change)) = changes.try_next().await? {
        cache.sequences.edit(|index| match (kind, change) {
            (Kind::Pool, Change::Applied(object)) => index.insert_pool(parse_pool(&object)),
            (Kind::Pool, Change::Deleted(meta)) => index.remove_pool(&kind.key(&meta.namespace, &meta.name)),
            (_, Change::Applied(object)) => {
                let namespace = Meta::from_json(&object);
                index.insert_namespace(&namespace.name, namespace.labels);
            }
            (_, Change::Deleted(meta)) => index.remove_namespace(&meta.name),
            (_, Change::ListComplete) => {
                unlisted_kinds.remove(&kind);
                index.is_incomplete = !unlisted_kinds.is_empty();
            }
        });
    }
    Ok(())
}
