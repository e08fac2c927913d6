//! Publishes Kubernetes Events, and logs each of them.

use crate::api::{
    event::{Event, EventType},
    kind::ObjectKey,
    names,
};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{self, Recorder, Reporter},
};
use std::time::Duration;

/// The API server's limits for `note` and `reportingInstance`, in bytes.
const MAX_NOTE_LENGTH: usize = 1024;
const MAX_INSTANCE_LENGTH: usize = 128;
/// How long kube's [`Recorder`] adds repeats of an Event to its series.
const SERIES_TIMEOUT: Duration = Duration::from_mins(6);

pub struct EventRecorder {
    client: Client,
    reporter: Reporter,
    /// One per note. A [`Recorder`] ignores the note when it detects repeats, so it would drop a different message.
    recorders: moka::future::Cache<String, Recorder>,
}

impl EventRecorder {
    pub fn new(client: Client, instance: &str) -> Self {
        let instance = Some(truncate(instance, MAX_INSTANCE_LENGTH));
        Self {
            client,
            reporter: Reporter { controller: names::FIELD_MANAGER.into(), instance },
            recorders: moka::future::Cache::builder().time_to_idle(SERIES_TIMEOUT).build(),
        }
    }

    /// A failure, as in a terminating namespace, is logged and does not fail the reconcile.
    pub async fn publish(&self, key: &ObjectKey, uid: &str, events: impl IntoIterator<Item = Event>) {
        let reference = ObjectReference {
            api_version: Some(key.kind.resource().api_version),
            kind: Some(key.kind.to_string()),
            namespace: Some(key.namespace.clone()),
            name: Some(key.name.clone()),
            uid: Some(uid.to_owned()),
            ..ObjectReference::default()
        };
        for Event { event_type, reason, message } in events {
            let type_ = match event_type {
                EventType::Normal => {
                    tracing::info!(kind = %key.kind, object = %key, %reason, note = message);
                    events::EventType::Normal
                }
                EventType::Warning => {
                    tracing::warn!(kind = %key.kind, object = %key, %reason, note = message);
                    events::EventType::Warning
                }
            };
            let note = truncate(&message, MAX_NOTE_LENGTH);
            let create_recorder = async { Recorder::new(self.client.clone(), self.reporter.clone()) };
            let recorder = self.recorders.get_with_by_ref(&note, create_recorder).await;
            let event = events::Event {
                type_,
                reason: reason.to_string(),
                note: Some(note.clone()),
                action: "Reconcile".into(),
                secondary: None,
            };
            if let Err(error) = recorder.publish(&event, &reference).await {
                tracing::warn!(object = %key, %reason, %error, "cannot publish the Event");
                // The first Event of the series may have been deleted, so the next repeat starts a new series.
                self.recorders.invalidate(&note).await;
            }
        }
    }
}

fn truncate(text: &str, max_length: usize) -> String {
    text[..text.floor_char_boundary(max_length)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{event::Transition, kind::Kind};
    use axum::{Json, Router, body::Bytes, http::Method};
    use serde_json::{Value, json};

    #[tokio::test]
    async fn only_an_identical_message_is_added_to_a_series() {
        let (sender, requests) = std::sync::mpsc::channel();
        let service = Router::new().fallback(move |method: Method, body: Bytes| {
            let event: Value = serde_json::from_slice(&body).unwrap();
            sender.send(json!([method.as_str(), event["note"], event["series"]["count"]])).unwrap();
            std::future::ready(Json(event))
        });
        let recorder = EventRecorder::new(Client::new(service, "default"), "replica");
        let events =
            ["labels", "taints", "labels"].map(|note| Event::new(EventType::Normal, Transition::Updated, note));
        recorder.publish(&Kind::Pool.key("default", "web"), "uid", events).await;

        let expected = json!([["POST", "labels", null], ["POST", "taints", null], ["PATCH", "labels", 2]]);
        assert_eq!(Value::from_iter(requests.try_iter()), expected);
    }
}
