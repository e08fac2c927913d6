//! What a pool's reconcile writes to the pool's object, and the Events that each write causes.

use super::{environment::PoolStore, events};
use crate::{
    api::{
        binding::Binding,
        event::{Event, EventType, Transition},
        names,
        object::Pool,
        status::PoolStatus,
    },
    model::{
        Tags,
        desired::{DesiredNodegroup, ResolvedPool},
        nodegroup::NodegroupState,
    },
    plan::{
        PlanReport,
        status::{self, StatusInput},
    },
    util::json::get_non_empty,
};
use jiff::Timestamp;
use serde_json::{Value, json};

pub struct PoolPublisher<'a, S> {
    pub store: &'a mut S,
    /// Published by the caller, also if the reconcile then fails.
    pub events: &'a mut Vec<Event>,
    /// Events for transitions that are not yet stored. Publishing them earlier would repeat them after a failure.
    pub unstored_events: Vec<Event>,
}

impl<S: PoolStore> PoolPublisher<'_, S> {
    /// The binding and the finalizer are stored together, before the first AWS mutation.
    pub async fn store_binding(&mut self, binding: &Binding) -> kube::Result<()> {
        let pool = self.store.current();
        let mut metadata = json!({"annotations": {names::BINDING: binding.to_annotation(), names::BASELINE: null}});
        if !pool.meta.has_finalizer() {
            metadata["finalizers"] =
                pool.meta.finalizers.iter().map(String::as_str).chain([names::FINALIZER]).collect();
        }
        self.store.patch(json!({"metadata": metadata})).await?;
        self.events.extend(events::describe_adoption(pool.binding(), binding));
        self.events.extend(events::describe_drift_replacement(pool.binding(), binding));
        self.events.extend(pool.binding().and_then(|before| events::describe_replacement_change(before, binding)));
        self.events.extend(events::describe_deletion_drain(pool.binding(), binding));
        Ok(())
    }

    pub async fn store_status(&mut self, status: &PoolStatus) -> kube::Result<()> {
        let pool = self.store.current();
        self.store.set_status(status).await?;
        self.events.append(&mut self.unstored_events);
        if !pool.meta.is_deleting() {
            self.events.extend(events::describe_outside_deletion(&pool.status, status));
        }
        self.events.extend(Event::from_condition_changes(&pool.status.conditions, &status.conditions));
        Ok(())
    }

    pub async fn remove_finalizer(&mut self, events: impl IntoIterator<Item = Event> + Send) -> kube::Result<()> {
        let mut finalizers = self.store.current().meta.finalizers.clone();
        finalizers.retain(|finalizer| finalizer != names::FINALIZER);
        self.store.patch(json!({"metadata": {"finalizers": finalizers}})).await?;
        self.events.append(&mut self.unstored_events);
        self.events.extend(events);
        Ok(())
    }

    /// The CAPA pause annotation is removed last, since CAPA then starts at once.
    pub async fn hand_back(&mut self, now: Timestamp) -> kube::Result<()> {
        self.store_status(&status::build_hand_back_status(&self.store.current().status)).await?;
        let mut annotations = json!({names::HANDED_BACK: now});
        for name in [
            names::BINDING,
            names::EXTENSION_FIELDS,
            names::EXTENSION_VALUES,
            names::BASELINE,
            names::TAKE_OVER,
            names::PAUSED,
        ] {
            annotations[name] = Value::Null;
        }
        self.store.patch(json!({"metadata": {"annotations": annotations}})).await?;
        self.events.push(Event::new(EventType::Normal, Transition::HandedBack, "CAPA manages this pool again"));
        Ok(())
    }

    /// Returns false if the pool was edited meanwhile, and so needs another reconcile.
    pub async fn publish_report(
        &mut self,
        report: &PlanReport,
        resolved: Option<&ResolvedPool>,
        now: Timestamp,
    ) -> kube::Result<bool> {
        let planned = self.store.current();
        match self.store_report(report, resolved, None, now).await {
            // An update that AWS has just accepted must be recorded even so.
            Err(kube::Error::Api(status)) if status.is_conflict() && self.store.refresh().await? => {
                if self.store.current().meta.is_claimed() {
                    self.store_report(report, resolved, Some(&planned), now).await?;
                }
                Ok(false)
            }
            result => result.map(|()| true),
        }
    }

    /// The spec is written first, since Cluster API reads the instance list as soon as status is ready.
    /// `planned` is the pool that the report describes, if it has been edited since.
    async fn store_report(
        &mut self,
        report: &PlanReport,
        resolved: Option<&ResolvedPool>,
        planned: Option<&Pool>,
        now: Timestamp,
    ) -> kube::Result<()> {
        let patch = build_spec_patch(&self.store.current(), report, resolved);
        if !patch.is_null() {
            self.store.patch(patch).await?;
        }
        let pool = self.store.current();
        let input =
            StatusInput { pool: planned.unwrap_or(&pool), now, desired: resolved.and_then(ResolvedPool::desired) };
        self.store_status(&status::build_status(&pool.status, report, &input)).await
    }
}

/// Null if nothing is to be written.
fn build_spec_patch(pool: &Pool, report: &PlanReport, resolved: Option<&ResolvedPool>) -> Value {
    let mut patch = Value::Null;
    if let Some(ids) = status::select_provider_ids(&pool.status, report)
        && *ids != pool.spec.provider_id_list
        && pool.spec_error.is_none()
    {
        patch["spec"]["providerIDList"] = json!(ids);
    }
    let (Some(resolved), Some(nodegroup)) = (resolved, report.present_nodegroup()) else { return patch };
    // The annotation acts once, so that two management clusters cannot take a node group from each other in turns.
    let is_takeover_complete =
        nodegroup.tags.get(names::MANAGEMENT_CLUSTER_TAG) == resolved.management_cluster.as_ref();
    if resolved.take_over_from.is_some() && is_takeover_complete {
        patch["metadata"]["annotations"][names::TAKE_OVER_FROM] = Value::Null;
    }
    let Some(desired) = resolved.desired().filter(|desired| desired.control_plane.is_some()) else { return patch };
    // CAPA's control plane adds this role to aws-auth, and fails if the role does not exist.
    if get_non_empty(&pool.spec.role_name).is_none()
        && nodegroup.state != NodegroupState::CreateFailed
        && !nodegroup.role_name().is_empty()
    {
        patch["spec"]["roleName"] = json!(nodegroup.role_name());
    }
    if has_outdated_capa_tags(pool, desired) {
        patch["metadata"]["annotations"][names::CAPA_LAST_APPLIED_TAGS] = json!(json!(desired.tags).to_string());
    }
    patch
}

/// After a hand-back, CAPA would start a rollout if its record of the applied tags were outdated.
fn has_outdated_capa_tags(pool: &Pool, desired: &DesiredNodegroup) -> bool {
    let annotation = pool.meta.annotation(names::CAPA_LAST_APPLIED_TAGS);
    let applied: Tags = annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    desired.managed_template().is_some() && desired.tags != applied
}
