//! The watched objects, reduced to their views, and an index of which reconciles read which of them.

use super::{
    client::{ApiClient, ObjectReader},
    crd_status::CrdStatus,
    sequences::SequenceStore,
    shard::Shard,
};
use crate::{
    api::{
        kind::{Kind, ObjectKey},
        object::Pool,
        view::{FromView, View},
    },
    model::sequence::SequenceIndex,
};
use parking_lot::{Mutex, RwLock};
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};
use tokio::sync::{OnceCell, mpsc};

/// How the objects of a kind are read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CachePolicy {
    /// A watch stores every object.
    Watched,
    /// An object is stored when it is first read, and invalidated by a metadata watch.
    OnDemand,
    Uncached,
}

impl From<Kind> for CachePolicy {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Pool
            | Kind::EksConfig
            | Kind::MachinePool
            | Kind::Cluster
            | Kind::ControlPlane
            | Kind::ControllerIdentity
            | Kind::RoleIdentity
            | Kind::StaticIdentity => Self::Watched,
            Kind::Secret => Self::OnDemand,
            Kind::PoolTemplate
            | Kind::EksConfigTemplate
            | Kind::Machine
            | Kind::RolloutSequence
            | Kind::Namespace
            | Kind::CustomResourceDefinition => Self::Uncached,
        }
    }
}

/// The kinds that need a watch.
pub fn list_cached_kinds() -> impl Iterator<Item = Kind> {
    let kinds = <Kind as strum::VariantArray>::VARIANTS.iter().copied();
    kinds.filter(|kind| CachePolicy::from(*kind) != CachePolicy::Uncached)
}

/// A change of the cache. It is sent after the cache has been updated.
#[derive(Debug, PartialEq)]
pub enum CacheEvent {
    Applied {
        key: ObjectKey,
        old: Option<View>,
        new: View,
    },
    Deleted {
        key: ObjectKey,
        old: View,
    },
    SecretChanged(ObjectKey),
    /// The Secret may have changed while the watch was interrupted.
    SecretInvalidated(ObjectKey),
    /// A CRD that lacked the extension fields has them again.
    CrdRestored,
}

struct Entry {
    view: View,
    /// The entry is older than the running list, so its resource version must not outrank a listed one.
    predates_list: bool,
}

impl Entry {
    fn is_newer_than(&self, view: &View) -> bool {
        let parse_version = |view: &View| view.meta()?.resource_version.parse::<u64>().ok();
        let versions = parse_version(&self.view).zip(parse_version(view));
        !self.predates_list && versions.is_some_and(|(cached, incoming)| cached > incoming)
    }
}

pub struct ObjectCache {
    pub(super) client: ApiClient,
    pub(super) shard: Shard,
    pub(super) crd_status: Arc<CrdStatus>,
    pub sequences: SequenceStore,
    objects: RwLock<HashMap<Kind, HashMap<ObjectKey, Entry>>>,
    /// Not a moka cache: there, a load that is in flight during an invalidation would still store its stale value.
    secrets: Mutex<HashMap<ObjectKey, Arc<OnceCell<Option<View>>>>>,
    /// For each object, the objects whose latest reconcile read it.
    readers: Mutex<HashMap<ObjectKey, HashSet<Arc<ObjectKey>>>>,
    events: mpsc::UnboundedSender<CacheEvent>,
}

impl ObjectCache {
    pub fn new(
        client: ApiClient,
        shard: Shard,
        crd_status: Arc<CrdStatus>,
    ) -> (Self, mpsc::UnboundedReceiver<CacheEvent>) {
        let (events, receiver) = mpsc::unbounded_channel();
        let (sequences, objects, secrets, readers) = Default::default();
        (Self { client, shard, crd_status, sequences, objects, secrets, readers, events }, receiver)
    }

    pub fn view(&self, key: &ObjectKey) -> Option<View> {
        Some(self.objects.read().get(&key.kind)?.get(key)?.view.clone())
    }

    pub fn get<T: FromView>(&self, key: &ObjectKey) -> Option<Arc<T>> {
        T::from_view(self.view(key)?)
    }

    pub fn get_resource_version(&self, key: &ObjectKey) -> Option<String> {
        Some(self.view(key)?.meta()?.resource_version.clone())
    }

    pub fn list_keys(&self, kind: Kind) -> Vec<ObjectKey> {
        self.objects.read().get(&kind).into_iter().flat_map(HashMap::keys).cloned().collect()
    }

    pub fn list_pools(&self, predicate: impl Fn(&Pool) -> bool) -> Vec<Arc<Pool>> {
        let objects = self.objects.read();
        let entries = objects.get(&Kind::Pool).into_iter().flat_map(HashMap::values);
        entries.filter_map(|entry| Pool::from_view(entry.view.clone())).filter(|pool| predicate(pool)).collect()
    }

    /// Stores `view` unless the cache has a later version, as it does when a write's response precedes the watch.
    pub(super) fn insert(&self, key: ObjectKey, view: View) {
        let mut objects = self.objects.write();
        self.insert_into(objects.entry(key.kind).or_default(), key, view);
    }

    /// Stores the response of a request. It may arrive after the watch has reported the object's deletion.
    pub(super) fn update_if_present(&self, key: ObjectKey, view: View) {
        if let Some(entries) = self.objects.write().get_mut(&key.kind)
            && entries.contains_key(&key)
        {
            self.insert_into(entries, key, view);
        }
    }

    fn insert_into(&self, entries: &mut HashMap<ObjectKey, Entry>, key: ObjectKey, view: View) {
        if entries.get(&key).is_some_and(|entry| entry.is_newer_than(&view)) {
            return;
        }
        let old = entries.insert(key.clone(), Entry { view: view.clone(), predates_list: false });
        let old = old.map(|entry| entry.view);
        if old.as_ref() != Some(&view) {
            if let View::Pool(pool) = &view {
                self.sequences.update_pool_if_present(pool);
            }
            self.send_event(CacheEvent::Applied { key, old, new: view });
        }
    }

    pub(super) fn remove(&self, key: ObjectKey) {
        if let Some(entry) = self.objects.write().get_mut(&key.kind).and_then(|entries| entries.remove(&key)) {
            self.send_event(CacheEvent::Deleted { key, old: entry.view });
        }
    }

    /// Lets the list replace the entries of `kind` even with lower resource versions, as after an etcd restore.
    pub(super) fn begin_list(&self, kind: Kind) {
        for entry in self.objects.write().entry(kind).or_default().values_mut() {
            entry.predates_list = true;
        }
    }

    /// Removes the entries of `kind` that are not in `listed_keys`.
    pub(super) fn finish_list(&self, kind: Kind, listed_keys: &HashSet<ObjectKey>) {
        for key in self.list_keys(kind) {
            if !listed_keys.contains(&key) {
                self.remove(key);
            }
        }
    }

    pub fn invalidate_secret(&self, key: &ObjectKey) {
        self.secrets.lock().remove(key);
    }

    pub(super) fn invalidate_all_secrets(&self) {
        for (key, _) in self.secrets.lock().drain() {
            self.send_event(CacheEvent::SecretInvalidated(key));
        }
    }

    pub(super) fn send_event(&self, event: CacheEvent) {
        self.events.send(event).ok();
    }

    /// Removes and returns the objects whose latest reconcile read `key`. Their next read registers them again.
    pub fn take_readers(&self, key: &ObjectKey) -> HashSet<Arc<ObjectKey>> {
        self.readers.lock().remove(key).unwrap_or_default()
    }

    /// Removes deleted objects from the reader index, and evicts the Secrets that only they had read.
    pub fn evict_unused_entries(&self) {
        let mut readers = self.readers.lock();
        readers.retain(|_, reader_keys| {
            reader_keys.retain(|key| self.view(key).is_some());
            !reader_keys.is_empty()
        });
        self.secrets.lock().retain(|key, _| readers.contains_key(key));
    }

    /// Returns a reader that records each object it reads as a dependency of `reader_key`.
    pub fn reader_for(&self, reader_key: &ObjectKey) -> TrackingReader<'_> {
        TrackingReader { cache: self, reader_key: Arc::new(reader_key.clone()) }
    }
}

pub struct TrackingReader<'a> {
    cache: &'a ObjectCache,
    reader_key: Arc<ObjectKey>,
}

impl ObjectReader for TrackingReader<'_> {
    async fn view(&self, key: &ObjectKey) -> kube::Result<Option<View>> {
        let (cache, policy) = (self.cache, CachePolicy::from(key.kind));
        if policy == CachePolicy::Uncached || !cache.shard.includes_namespace_of(key) {
            return cache.client.view(key).await;
        }
        cache.readers.lock().entry(key.clone()).or_default().insert(self.reader_key.clone());
        if policy == CachePolicy::OnDemand {
            let cell = cache.secrets.lock().entry(key.clone()).or_default().clone();
            return cell.get_or_try_init(|| cache.client.view(key)).await.cloned();
        }
        match cache.view(key) {
            // The object may exist without the watch-filter label.
            None if cache.shard.get_label_selector(key.kind).is_some() => cache.client.view(key).await,
            view => Ok(view),
        }
    }

    async fn list_pools(&self, predicate: impl Fn(&Pool) -> bool + Send) -> kube::Result<Vec<Arc<Pool>>> {
        Ok(self.cache.list_pools(predicate))
    }

    async fn read_sequences<T>(&self, read: impl FnOnce(&SequenceIndex) -> T + Send) -> kube::Result<T> {
        Ok(self.cache.sequences.read(read))
    }

    async fn has_own_pool_crd(&self) -> bool {
        self.cache.crd_status.is_own()
    }

    async fn list_pools_of_all_shards(&self, predicate: impl Fn(&Pool) -> bool + Send) -> kube::Result<Vec<Arc<Pool>>> {
        if self.cache.shard.is_unrestricted() {
            Ok(self.cache.list_pools(predicate))
        } else {
            self.cache.client.list_pools(predicate).await
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn create_cache() -> (ObjectCache, mpsc::UnboundedReceiver<CacheEvent>) {
        let client = ApiClient(kube::Client::new(axum::Router::new(), "default"));
        ObjectCache::new(client, Shard::default(), Arc::default())
    }

    fn build_view(key: &ObjectKey, version: &str) -> View {
        let metadata = json!({"namespace": key.namespace, "name": key.name, "resourceVersion": version});
        View::from_json(key.kind, &json!({"metadata": metadata}))
    }

    #[tokio::test]
    async fn watch_event_does_not_replace_a_later_write() {
        let ((cache, mut events), key) = (create_cache(), Kind::Pool.key("default", "web"));
        for version in ["10", "9", "10"] {
            cache.insert(key.clone(), build_view(&key, version));
        }
        let expected = CacheEvent::Applied { key: key.clone(), old: None, new: build_view(&key, "10") };
        assert_eq!((events.try_recv().ok(), events.try_recv().ok()), (Some(expected), None));
        assert_eq!(cache.get_resource_version(&key).unwrap(), "10");
    }

    #[tokio::test]
    async fn relist_with_lower_resource_versions_replaces_the_cache() {
        let (cache, _events) = create_cache();
        let [restored, lost] = ["restored", "lost"].map(|name| Kind::Pool.key("default", name));
        cache.insert(restored.clone(), build_view(&restored, "900"));
        cache.insert(lost.clone(), build_view(&lost, "901"));

        cache.begin_list(Kind::Pool);
        cache.insert(restored.clone(), build_view(&restored, "20"));
        cache.finish_list(Kind::Pool, &HashSet::from([restored.clone()]));
        assert_eq!(cache.get_resource_version(&restored).unwrap(), "20");
        assert_eq!(cache.view(&lost), None);
    }

    #[tokio::test]
    async fn relist_does_not_replace_a_write_made_during_it() {
        let ((cache, _events), key) = (create_cache(), Kind::Pool.key("default", "web"));
        cache.insert(key.clone(), build_view(&key, "10"));
        cache.begin_list(Kind::Pool);
        cache.update_if_present(key.clone(), build_view(&key, "11"));
        cache.insert(key.clone(), build_view(&key, "10"));
        assert_eq!(cache.get_resource_version(&key).unwrap(), "11");
    }

    #[tokio::test]
    async fn late_response_does_not_restore_a_deleted_object() {
        let ((cache, _events), key) = (create_cache(), Kind::Pool.key("default", "web"));
        cache.insert(key.clone(), build_view(&key, "10"));
        cache.remove(key.clone());
        cache.update_if_present(key.clone(), build_view(&key, "11"));
        assert_eq!(cache.view(&key), None);
    }
}
