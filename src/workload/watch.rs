//! Lists and watches one resource.
//!
//! `kube::runtime::watcher` does not report that a watch is established again, and needs a full `ObjectMeta` for every
//! object. A drain must know when its cache is current, and cannot afford that memory.

use super::{
    client::{RequestError, WorkloadClient},
    decode::{ApiObject, Interner},
};
use crate::model::{cluster_snapshot::ObjectMap, drain::REQUEST_TIMEOUT, scheduling::SharedString};
use futures::{StreamExt, TryStreamExt};
use kube::{
    api::{ListParams, WatchEvent, WatchParams},
    core::Request,
};
use serde::Deserialize;
use std::time::Duration;
use tokio::time::Instant;

/// A page of full pods is about 2 MiB of JSON.
const PAGE_SIZE: u32 = 200;
/// The server ends each watch after this long. One that stays open longer has lost its connection.
const WATCH_SECONDS: u32 = 30;
/// Limits the request rate if a proxy closes every watch at once.
const MIN_WATCH_DURATION: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Page<T> {
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    resource_version: String,
    r#continue: String,
}

pub(super) enum Change<T> {
    /// The complete list. It is reported once the watch that continues it is established.
    Replace(ObjectMap<T>),
    Apply(SharedString, T),
    Delete(SharedString),
}

/// A consistent list of the objects that match `predicate`, and its `resourceVersion`.
pub(super) async fn list_objects<T: ApiObject>(
    client: &WorkloadClient,
    interner: &mut Interner,
    predicate: impl Fn(&T::View) -> bool,
) -> Result<(ObjectMap<T::View>, String), RequestError> {
    let (mut objects, mut params) = (ObjectMap::new(), ListParams::default().limit(PAGE_SIZE));
    loop {
        let page: Page<T> = client.send_for_json(Request::new(T::PATH).list(&params)?).await?;
        let entries = page.items.into_iter().flatten().map(|object| object.into_entry(interner));
        objects.extend(entries.filter(|(_, view)| predicate(view)));
        interner.remove_unused();
        if page.metadata.r#continue.is_empty() {
            return Ok((objects, page.metadata.resource_version));
        }
        params.continue_token = Some(page.metadata.r#continue);
    }
}

/// Reports every change until a request fails.
pub(super) async fn watch_objects<T: ApiObject>(
    client: &WorkloadClient,
    report_change: impl Fn(Change<T::View>),
) -> Result<std::convert::Infallible, RequestError> {
    let mut interner = Interner::default();
    let (objects, mut resource_version) = list_objects::<T>(client, &mut interner, |_| true).await?;
    let mut unreported_list = Some(objects);
    loop {
        let request = Request::new(T::PATH).watch(&WatchParams::default().timeout(WATCH_SECONDS), &resource_version)?;
        let open_watch =
            |client: kube::Client, request| async move { Ok(client.request_events::<T>(request).await?.boxed()) };
        let mut events = client.send(request, open_watch).await?;
        if let Some(objects) = unreported_list.take() {
            report_change(Change::Replace(objects));
        }
        let opened_at = Instant::now();
        let deadline = opened_at + Duration::from_secs(WATCH_SECONDS.into()) + REQUEST_TIMEOUT.unsigned_abs();
        let timed_out =
            |_| RequestError::NoResponse(format!("the watch did not end after its timeout of {WATCH_SECONDS}s"));
        while let Some(event) = tokio::time::timeout_at(deadline, events.try_next()).await.map_err(timed_out)?? {
            match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    resource_version.clone_from(&object.get_metadata().resource_version);
                    let (key, view) = object.into_entry(&mut interner);
                    report_change(Change::Apply(key, view));
                }
                WatchEvent::Deleted(object) => {
                    resource_version.clone_from(&object.get_metadata().resource_version);
                    report_change(Change::Delete(object.get_metadata().format_key()));
                }
                WatchEvent::Bookmark(bookmark) => resource_version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            }
        }
        interner.remove_unused();
        tokio::time::sleep_until(opened_at + MIN_WATCH_DURATION).await;
    }
}
