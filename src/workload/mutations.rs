//! Node patches, evictions and forced pod deletions.

use super::client::{HttpRequest, RequestError, WorkloadClient};
use crate::{
    api::names,
    model::drain::{DrainAction, NodeChange, NodePatch, PodRemoval, RequestState},
};
use http::StatusCode;
use kube::{
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

impl WorkloadClient {
    pub async fn execute_action(&self, action: &DrainAction) -> RequestState {
        let send = async { self.send_for_json::<IgnoredAny>(build_request(action)?).await };
        let Err(error) = send.await else { return RequestState::Accepted };
        let operation = match action {
            DrainAction::PatchNode(_) => "patch",
            DrainAction::RemovePod(removal) if removal.is_forced => "deletion",
            DrainAction::RemovePod(_) => "eviction",
        };
        let message = format!("its {operation} failed: {error}");
        match error {
            RequestError::Status { code: StatusCode::NOT_FOUND | StatusCode::CONFLICT, .. } => RequestState::Stale,
            RequestError::Status { code, .. } if code.is_client_error() => RequestState::Rejected(message),
            RequestError::NoToken(_) => RequestState::Rejected(message),
            RequestError::Status { .. } | RequestError::NoResponse(_) => RequestState::Failed(message),
        }
    }
}

fn build_request(action: &DrainAction) -> Result<HttpRequest, kube::core::request::Error> {
    match action {
        DrainAction::PatchNode(patch) => {
            let params = PatchParams { field_manager: Some(names::FIELD_MANAGER.into()), ..PatchParams::default() };
            Request::new("/api/v1/nodes").patch(&patch.name, &params, &Patch::Merge(build_merge_patch(patch)))
        }
        DrainAction::RemovePod(PodRemoval { pod, uid, is_forced, .. }) => {
            let (namespace, name) = pod.split_once('/').unwrap_or_default();
            let pods = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
            let preconditions = Some(Preconditions { uid: Some(uid.clone()), resource_version: None });
            let delete_options = DeleteParams { preconditions, ..DeleteParams::default() };
            if *is_forced {
                return pods.delete(name, &delete_options);
            }
            let eviction = json!({
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"namespace": namespace, "name": name},
                "deleteOptions": delete_options,
            });
            pods.create_subresource("eviction", name, &PostParams::default(), eviction.to_string().into())
        }
    }
}

fn build_merge_patch(patch: &NodePatch) -> Value {
    let mut body = json!({"metadata": {"resourceVersion": patch.resource_version}});
    match &patch.change {
        NodeChange::Record { record, cordon, exclude_from_load_balancers } => {
            body["metadata"]["annotations"][names::DRAIN_RECORD] = json!(record).to_string().into();
            if *cordon {
                body["metadata"]["annotations"][names::CORDONED_BY] = json!(record.pool);
                body["spec"]["unschedulable"] = json!(true);
            }
            if *exclude_from_load_balancers {
                body["metadata"]["labels"][names::EXCLUDE_FROM_LOAD_BALANCERS_LABEL] = json!(names::EXCLUDED_BY_DRAIN);
            }
        }
        NodeChange::Restore { uncordon, include_in_load_balancers } => {
            body["metadata"]["annotations"] = json!({names::DRAIN_RECORD: null, names::CORDONED_BY: null});
            if *uncordon {
                body["spec"]["unschedulable"] = Value::Null;
            }
            if *include_in_load_balancers {
                body["metadata"]["labels"][names::EXCLUDE_FROM_LOAD_BALANCERS_LABEL] = Value::Null;
            }
        }
    }
    body
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::drain::{NodeDrainRecord, WorkloadRecord};
    use jiff::Timestamp;

    #[test]
    fn evictions_and_deletions_have_a_uid_precondition() {
        for (is_forced, expected_request, pointer) in [
            (false, "POST /api/v1/namespaces/shop/pods/db-0/eviction", "/deleteOptions/preconditions/uid"),
            (true, "DELETE /api/v1/namespaces/shop/pods/db-0", "/preconditions/uid"),
        ] {
            let removal = PodRemoval { pod: "shop/db-0".into(), uid: "uid-1".into(), is_forced, budget: None };
            let request = build_request(&DrainAction::RemovePod(removal)).unwrap();
            assert_eq!(format!("{} {}", request.method(), request.uri().path()), expected_request);
            assert_eq!(
                serde_json::from_slice::<Value>(request.body()).unwrap().pointer(pointer),
                Some(&json!("uid-1"))
            );
        }
    }

    #[test]
    fn the_stored_record_has_a_fixed_format() {
        let workload = WorkloadRecord { ready_before: 3, pods: ["uid-1".to_owned()].into() };
        let record = NodeDrainRecord {
            pool: "default/pool".into(),
            cordoned_at: Timestamp::UNIX_EPOCH,
            started_at: Some(Timestamp::constant(1, 0)),
            workloads: [("Deployment shop/web".to_owned(), workload)].into(),
        };
        let change = NodeChange::Record { record, cordon: false, exclude_from_load_balancers: false };
        let mut body = build_merge_patch(&NodePatch { name: "a".into(), resource_version: "7".into(), change });
        let annotation = body["metadata"]["annotations"][names::DRAIN_RECORD].take();
        assert_eq!(body, json!({"metadata": {"resourceVersion": "7", "annotations": {"ekspool.dev/drain": null}}}));
        assert_eq!(
            serde_json::from_str::<Value>(annotation.as_str().unwrap()).unwrap(),
            json!({
                "pool": "default/pool",
                "cordonedAt": "1970-01-01T00:00:00Z",
                "startedAt": "1970-01-01T00:00:01Z",
                "workloads": {"Deployment shop/web": {"readyBefore": 3, "pods": ["uid-1"]}},
            })
        );
    }
}
