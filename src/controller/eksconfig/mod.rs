//! Reconciles an EKSConfig with `nodeType: al2023` into its bootstrap Secret. CAPA reconciles every other EKSConfig.

mod secret;

use super::{
    context::Context,
    extension_values::sync_extension_values,
    owner::{self, Expectation},
};
use crate::{
    api::{
        diagnostic::{Diagnostic, Reason, Severity},
        eksconfig_spec::EksConfigSpec,
        event::Event,
        kind::ObjectKey,
        names,
        object::EksConfig,
        status::{ConditionType, ConfigInitialization, EksConfigStatus},
    },
    aws::Priority,
    k8s::patcher::{CapaPause, ObjectPatcher},
    plan::conditions::{Conditions, retain_capa_conditions, summarize},
    resolve::parents::Parents,
    runtime::{QueuePriority, ReconcileResult, Requeue, add_jitter},
};
use jiff::Timestamp;
use secret::{SecretError, SecretWriter};
use serde_json::json;

type EksConfigPatcher<'a> = ObjectPatcher<'a, EksConfigSpec, EksConfigStatus>;

pub async fn reconcile(context: &Context, key: &ObjectKey, priority: Priority) -> kube::Result<ReconcileResult> {
    let Some(mut patcher) = EksConfigPatcher::from_cache(&context.cache, key) else {
        return Ok(Requeue::Never.into());
    };
    if !patcher.is_writable().await? {
        return Ok(Requeue::After(context.config.resync, QueuePriority::Resync).into());
    }
    sync_extension_values(context, &mut patcher).await?;
    let config = patcher.object.clone();
    let has_node_type = config.spec.node_type.is_some();
    if !has_node_type && config.find_lost_extension_fields().is_empty() && config.spec_error.is_none() {
        hand_back_to_capa(&mut patcher).await?;
        return Ok(Requeue::Never.into());
    }
    let native_fields = context.schema.get_properties(key.kind).native_fields;
    let is_claimable = has_node_type && !native_fields.find_extension_paths(&config.extension_fields).is_empty();
    if config.meta.is_deleting() || !patcher.claim(CapaPause::Needed, is_claimable).await? {
        return Ok(Requeue::Never.into());
    }

    let objects = context.cache.reader_for(key);
    let parents = Parents::resolve_for_config(key, &config.meta, &objects).await?;
    let writer = SecretWriter { context, config: &config, parents: &parents, objects: &objects, priority };
    let mut warnings = Vec::new();
    let blocker = match writer.ensure_secret(&mut warnings).await {
        Ok(()) => None,
        Err(SecretError::Blocked(diagnostic)) => Some(diagnostic),
        Err(SecretError::Kube(error)) => return Err(error),
    };

    let status = build_status(&patcher.object, blocker.as_ref(), &warnings);
    patcher.set_status(&status).await?;
    if let Some((owner_key, _)) = &parents.owner
        && let Some(secret_name) = &status.data_secret_name
        && !parents.is_paused()
    {
        let has_changed = status.ready != config.status.ready;
        owner::notify_owner(context, owner_key, Expectation::SecretName(secret_name.clone()), has_changed);
    }
    let events = Event::from_condition_changes(&config.status.conditions, &status.conditions);
    context.recorder.publish(key, &config.meta.uid, events).await;

    let requeue = match blocker.map(|diagnostic| diagnostic.reason) {
        // No watch event occurs when one of these errors is resolved.
        Some(
            Reason::AwsUnavailable | Reason::AccessDenied | Reason::ClusterNotFound | Reason::WaitingForControlPlane,
        ) => Requeue::WithBackoff,
        _ => Requeue::After(add_jitter(context.config.resync), QueuePriority::Resync),
    };
    Ok(ReconcileResult { requeue, resource_version: Some(patcher.object.meta.resource_version.clone()) })
}

/// Removes ekspool's conditions and the CAPA pause annotation from an EKSConfig without `spec.nodeType`.
async fn hand_back_to_capa(patcher: &mut EksConfigPatcher<'_>) -> kube::Result<()> {
    if patcher.object.meta.is_paused_for_capa() {
        let mut status = patcher.object.status.clone();
        retain_capa_conditions(&mut status.conditions);
        patcher.set_status(&status).await?;
        patcher.patch(json!({"metadata": {"annotations": {names::PAUSED: null}}})).await?;
    }
    Ok(())
}

/// `blocker` is the reason why the Secret is not up to date, if it is not.
fn build_status(config: &EksConfig, blocker: Option<&Diagnostic>, warnings: &[Diagnostic]) -> EksConfigStatus {
    let mut status = EksConfigStatus {
        failure_reason: None,
        failure_message: None,
        observed_generation: Some(config.meta.generation),
        ..config.status.clone()
    };
    if blocker.is_none() {
        status.ready = true;
        status.data_secret_name = Some(config.key.name.clone());
        status.initialization = Some(ConfigInitialization { data_secret_created: true });
    }
    let mut conditions =
        Conditions { list: &mut status.conditions, generation: config.meta.generation, now: Timestamp::now() };
    conditions.set_positive(ConditionType::Ready, blocker);
    // An outdated Secret is still available.
    conditions.set_positive(ConditionType::DataSecretAvailable, if status.ready { None } else { blocker });
    conditions.set_stalled(blocker.filter(|diagnostic| diagnostic.severity() == Severity::Stalled));
    conditions.set_optional(ConditionType::Warning, summarize(warnings, Severity::Warning).as_ref());
    status
}
