//! Admission rules for an AWSManagedMachinePool.

use super::{KindRules, mutate::pause_for_capa, rollout_warning, set_annotation};
use crate::{
    api::{diagnostic::Diagnostic, field_path::FieldPath, kind::Kind, meta::Meta, names, object::Pool},
    util::json::is_blank,
    validation::{self, admission_only, update},
};
use serde_json::{Value, json};

pub(super) struct PoolRules;

impl KindRules for PoolRules {
    fn mutate(&self, object: &mut Value, old: Option<&Value>) {
        let meta = Meta::from_json(object);
        match old {
            Some(old) => record_baseline(object, old),
            // An export of a CAPA pool is paused from its creation, so there is no CAPA reconcile to wait for.
            None if meta.has_finalizer() && meta.annotation(names::BINDING).is_none() => {
                set_annotation(object, names::TAKE_OVER, Some("now"));
            }
            None => {}
        }
        // CAPA reconciles any pool that a MachinePool owns, even if it sets `eksClusterName`.
        let is_standalone = !is_blank(&object["spec"]["eksClusterName"]);
        if !is_standalone || meta.find_owner(Kind::MachinePool).is_some() {
            pause_for_capa(object);
        }
        set_default_nodegroup_name(&mut object["spec"], &meta);
        set_default_update_config(&mut object["spec"], old.map_or(&Value::Null, |old| &old["spec"]));
    }

    fn check_metadata(&self, _object: &Value, meta: &Meta) -> Vec<Diagnostic> {
        let is_uid = |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let Some(invalid_value) = meta.annotation(names::TAKE_OVER_FROM).filter(|value| !is_uid(value)) else {
            return Vec::new();
        };
        let message = format!(
            "{invalid_value:?} is not the UID of a management cluster: run `ekspool takeover {}` to set the annotation",
            meta.name
        );
        Diagnostic::invalid_spec(FieldPath::from("metadata.annotations").key(names::TAKE_OVER_FROM), message).into()
    }

    fn check_spec(&self, object: &Value) -> Vec<Diagnostic> {
        let pool = Pool::from_json(Kind::Pool, object);
        [validation::check_pool_for_admission(&pool), update::check_against_binding(&pool)].concat()
    }

    fn check_update(&self, old: &Value, new: &Value) -> Vec<Diagnostic> {
        let (old, new) = (Pool::from_json(Kind::Pool, old), Pool::from_json(Kind::Pool, new));
        let mut diagnostics = update::check_immutable_fields(&old, &new);
        diagnostics.extend(admission_only::check_max_unavailable_edit(&old.spec, &new.spec));
        let causes = rollout_warning::find_rollout_causes(&old, &new.spec);
        let warning = rollout_warning::format_replacement_warning(&old, &new, &causes)
            .or_else(|| rollout_warning::format_rollout_warning(&causes, &new.spec, &old.status));
        diagnostics.extend(warning);
        diagnostics
    }
}

/// In the update that claims a CAPA pool, stores the spec that CAPA last saw. The planner compares it with the node
/// group to find the values that CAPA never applied.
fn record_baseline(object: &mut Value, old: &Value) {
    let old_meta = Meta::from_json(old);
    if old_meta.is_claimed() || !old_meta.has_finalizer() {
        return;
    }
    let mut baseline = old["spec"].clone();
    if let Some(fields) = baseline.as_object_mut() {
        fields.remove("providerIDList");
    }
    set_annotation(object, names::BASELINE, Some(&baseline.to_string()));
}

/// The same default as CAPA's webhook. An object with `generateName` has no name yet.
fn set_default_nodegroup_name(spec: &mut Value, meta: &Meta) {
    if is_blank(&spec["eksNodegroupName"]) && !meta.name.is_empty() {
        spec["eksNodegroupName"] = json!(names::generate_name(&meta.namespace, &meta.name));
    }
}

/// The same default as CAPA's webhook, which rejects an `updateConfig` that has neither limit.
fn set_default_update_config(spec: &mut Value, old_spec: &Value) {
    let has_default_count = |spec: &Value| spec["updateConfig"]["maxUnavailable"] == 1;
    let has_percentage = |spec: &Value| !spec["updateConfig"]["maxUnavailablePercentage"].is_null();
    // No manifest contains the default, so an apply that adds the percentage does not remove it.
    if has_default_count(old_spec) && !has_percentage(old_spec) && has_default_count(spec) && has_percentage(spec) {
        json_patch::merge(spec, &json!({"updateConfig": {"maxUnavailable": null}}));
    }
    let update_config = &spec["updateConfig"];
    let has_valid_type = update_config.is_null() || update_config.is_object();
    if has_valid_type && update_config["maxUnavailable"].is_null() && !has_percentage(spec) {
        spec["updateConfig"]["maxUnavailable"] = json!(1);
    }
}
