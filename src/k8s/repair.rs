//! Keeps a change applied to an object that another installer owns and can overwrite at any time.

use futures::StreamExt;
use kube::{
    Api,
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use std::time::Duration;

pub(super) const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Calls `repair` with each revision of the object `name`, and again after a failure. Never returns.
///
/// `repair` must write with a `resourceVersion` precondition.
pub(super) async fn repair_on_change<F: Future<Output = anyhow::Result<()>>>(
    api: &Api<DynamicObject>,
    name: &str,
    repair: impl Fn(Value) -> F,
) {
    let mut revisions = watcher::watch_object(api.clone(), name).default_backoff().boxed();
    let mut failed_revision = None;
    loop {
        let revision = tokio::select! {
            Some(revision) = revisions.next() => revision,
            () = tokio::time::sleep(RETRY_INTERVAL) => Ok(failed_revision.take()),
        };
        match revision {
            Ok(Some(object)) => {
                failed_revision = None;
                if let Err(error) = repair(json!(object)).await
                    && !is_superseded(&error)
                {
                    tracing::warn!(object = name, error = format!("{error:#}"), "repair failed");
                    failed_revision = Some(object);
                }
            }
            Ok(None) => failed_revision = None,
            Err(error) => tracing::warn!(object = name, %error, "watch failed"),
        }
    }
}

/// Whether the object was modified or deleted after it was read, in which case the watch has another event.
fn is_superseded(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if matches!(status.code, 404 | 409))
}
