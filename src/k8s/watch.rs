//! The watches that keep the cache and the CRD status up to date.

use super::{
    cache::{CacheEvent, ObjectCache, list_cached_kinds},
    client::into_json,
    crd_install::build_crd_api,
    shard::MANAGED_KINDS,
};
use crate::api::{
    crd,
    kind::{Kind, ObjectKey},
    view::View,
};
use anyhow::Context as _;
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Resource, ResourceExt,
    api::{DynamicObject, ListParams, PartialObjectMeta},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;
use std::{collections::HashSet, fmt::Debug, sync::Arc, time::Duration};
use tokio::sync::SetOnce;

/// Small pages limit the memory peak of a list.
const PAGE_SIZE: u32 = 100;
const METADATA_PAGE_SIZE: u32 = 200;

#[derive(Clone, Copy, Debug)]
pub struct WatchSettings {
    /// The interval between checks for a CRD that is not installed.
    pub crd_discovery_interval: Duration,
    /// How long an API server may continue to prune fields after they were added to a CRD.
    pub crd_propagation_delay: Duration,
}

pub struct Watch {
    pub name: String,
    /// Runs the watch, and never returns.
    pub task: BoxFuture<'static, ()>,
    /// Set once the cache has the initial state. Before that, a missing entry does not mean that no object exists.
    pub synced: Arc<SetOnce<()>>,
}

/// Checks that the CRDs exist and that every kind can be listed, and returns the watches for the caller to run.
pub async fn create_watches(cache: &Arc<ObjectCache>, settings: WatchSettings) -> anyhow::Result<Vec<Watch>> {
    let mut watches = Vec::new();
    for kind in MANAGED_KINDS {
        let name = kind.crd_name();
        let installed = cache.client.read_crd(kind).await.with_context(|| format!("cannot read CRD {name}"))?;
        let installed = installed.with_context(|| format!("CRD {name} is missing: run `ekspool crds install`"))?;
        cache.crd_status.update(kind, Some(&installed));
        watches.push(Watch {
            name: format!("watch of CRD {name}"),
            task: watch_crd(cache.clone(), kind, settings).boxed(),
            synced: Arc::new(SetOnce::new_with(Some(()))),
        });
    }
    for kind in list_cached_kinds() {
        let synced = Arc::new(SetOnce::new());
        match discover_api(cache, kind).await {
            // The Role for Secrets is deleted with its namespace, whose pools still need the operator.
            Err(_) if kind == Kind::Secret && is_watched_namespace_deleted(cache).await => synced.set(())?,
            result => drop(result.with_context(|| format!("cannot list {kind} objects: check the operator's RBAC"))?),
        }
        let task = if kind == Kind::Secret {
            watch_secrets(cache.clone(), synced.clone()).boxed()
        } else {
            watch_kind(cache.clone(), kind, settings, synced.clone()).boxed()
        };
        watches.push(Watch { name: format!("watch of {kind} objects"), task, synced });
    }
    watches.push(super::sequences::create_watch(cache, settings).await?);
    Ok(watches)
}

async fn is_watched_namespace_deleted(cache: &ObjectCache) -> bool {
    let Some(name) = &cache.shard.namespace else { return false };
    let namespace = cache.client.read_metadata(&Kind::Namespace.key("", name)).await;
    namespace.is_ok_and(|namespace| namespace.is_none_or(|metadata| metadata.is_deleting()))
}

/// Returns the API of `kind` at a served version, or `None` if its CRD is not installed.
async fn discover_api(cache: &ObjectCache, kind: Kind) -> kube::Result<Option<Api<DynamicObject>>> {
    let list_one =
        |api: Api<DynamicObject>| async { api.list_metadata(&ListParams::default().limit(1)).await.map(|_| api) };
    let namespace = cache.shard.namespace.as_deref().unwrap_or_default();
    cache.client.request_at_served_version(kind, namespace, list_one).await
}

/// Like [`watcher::watcher`], but relists after any failure to resume the watch.
///
/// kube relists only after 410 Gone. After an etcd restore, the last resource version is too high instead of too low,
/// and a watch that resumes from it never reports the restored objects.
pub fn watch_with_relist<K>(api: Api<K>, config: watcher::Config) -> BoxStream<'static, watcher::Result<Event<K>>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let start_watcher = move || watcher::watcher(api.clone(), config.clone()).boxed();
    let mut events = start_watcher();
    let restarting_events = stream::poll_fn(move |task_context| {
        let event = std::task::ready!(events.poll_next_unpin(task_context));
        if matches!(event, Some(Err(watcher::Error::WatchStartFailed(_) | watcher::Error::WatchError(_)))) {
            events = start_watcher();
        }
        event.into()
    });
    restarting_events.default_backoff().boxed()
}

async fn watch_kind(cache: Arc<ObjectCache>, kind: Kind, settings: WatchSettings, synced: Arc<SetOnce<()>>) {
    loop {
        match discover_api(&cache, kind).await {
            Ok(Some(api)) => watch_while_served(&cache, kind, api, &synced).await,
            Ok(None) => {
                cache.finish_list(kind, &HashSet::new());
                synced.set(()).ok();
            }
            Err(error) => tracing::warn!(%kind, %error, "list failed"),
        }
        tokio::time::sleep(settings.crd_discovery_interval).await;
    }
}

/// Returns when the CRD, or the version that `api` uses, is removed.
async fn watch_while_served(cache: &ObjectCache, kind: Kind, api: Api<DynamicObject>, synced: &SetOnce<()>) {
    let config = watcher::Config { label_selector: cache.shard.get_label_selector(kind), ..Default::default() };
    let mut events = watch_with_relist(api, config.page_size(PAGE_SIZE));
    let mut listed_keys = HashSet::new();
    let insert = |object| cache.insert(build_key(kind, &object), View::from_json(kind, &into_json(object)));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => {
                listed_keys.clear();
                cache.begin_list(kind);
            }
            Ok(Event::InitApply(object)) => {
                listed_keys.insert(build_key(kind, &object));
                insert(object);
            }
            Ok(Event::InitDone) => {
                cache.finish_list(kind, &std::mem::take(&mut listed_keys));
                synced.set(()).ok();
            }
            Ok(Event::Apply(object)) => insert(object),
            Ok(Event::Delete(object)) => cache.remove(build_key(kind, &object)),
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status))
                | watcher::Error::WatchError(status),
            ) if status.code == 404 => return,
            Err(error) => tracing::warn!(%kind, %error, "watch failed"),
        }
    }
}

/// Watches only metadata, so that the contents of unrelated Secrets are never loaded.
async fn watch_secrets(cache: Arc<ObjectCache>, synced: Arc<SetOnce<()>>) {
    let client = cache.client.0.clone();
    let api: Api<PartialObjectMeta<Secret>> = match &cache.shard.namespace {
        Some(namespace) => Api::namespaced(client, namespace),
        None => Api::all(client),
    };
    let mut events = watch_with_relist(api, watcher::Config::default().page_size(METADATA_PAGE_SIZE));
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(secret) | Event::Delete(secret)) => {
                let key = build_key(Kind::Secret, &secret);
                cache.invalidate_secret(&key);
                cache.send_event(CacheEvent::SecretChanged(key));
            }
            Ok(Event::InitDone) => {
                cache.invalidate_all_secrets();
                synced.set(()).ok();
            }
            Ok(Event::Init | Event::InitApply(_)) => {}
            Err(error) => tracing::warn!(kind = %Kind::Secret, %error, "watch failed"),
        }
    }
}

async fn watch_crd(cache: Arc<ObjectCache>, kind: Kind, settings: WatchSettings) {
    let name = kind.crd_name();
    let api = build_crd_api(cache.client.0.clone());
    let mut events = watch_with_relist(api, watcher::Config::default().fields(&format!("metadata.name={name}")));
    let mut listed = None;
    while let Some(event) = events.next().await {
        let installed = match event {
            Ok(Event::Apply(definition)) => Some(into_json(definition)),
            Ok(Event::Delete(_)) => None,
            Ok(Event::InitDone) => listed.take(),
            Ok(Event::Init) => {
                listed = None;
                continue;
            }
            Ok(Event::InitApply(definition)) => {
                listed = Some(into_json(definition));
                continue;
            }
            Err(error) => {
                tracing::warn!(crd = name, %error, "watch failed");
                continue;
            }
        };
        let is_intact = installed.as_ref().is_some_and(|installed| crd::is_intact(kind, installed));
        let is_restored = is_intact && !cache.crd_status.is_intact(kind);
        if is_restored {
            tokio::time::sleep(settings.crd_propagation_delay).await;
        }
        cache.crd_status.update(kind, installed.as_ref());
        if is_restored {
            cache.send_event(CacheEvent::CrdRestored);
        }
    }
}

fn build_key(kind: Kind, object: &impl ResourceExt) -> ObjectKey {
    kind.key(&object.namespace().unwrap_or_default(), &object.name_any())
}
