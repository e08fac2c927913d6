//! Compares a pool's manifest with its live object. This finds the changes that are not differences from AWS.

use super::pool_plan::USER_DATA_FIELD;
use crate::{
    api::{
        field_path::FieldPath,
        names,
        object::Pool,
        pool::{DeletionPolicy, PoolSpec},
    },
    model::mutation::FieldChange,
    util::json,
    validation::impact::{Impact, SpecField},
};
use serde_json::Value;
use std::collections::BTreeSet;

/// The fields that determine what the operator may do later, and that have no counterpart in AWS.
const POLICY_FIELDS: [SpecField; 6] = [
    SpecField::DeletionPolicy,
    SpecField::DeletionProtection,
    SpecField::Adopt,
    SpecField::Rollout,
    SpecField::Drain,
    SpecField::AwsLaunchTemplateFollow,
];

#[derive(Default)]
pub struct SpecDiff {
    pub policies: Vec<FieldChange>,
    pub settings: Vec<(FieldChange, Impact)>,
}

impl SpecDiff {
    /// Without a `live` pool, every field that is not at its default is a change.
    pub fn new(live: Option<&Pool>, edited: &Pool) -> Self {
        let live_spec = live.map(|live| live.spec.clone()).unwrap_or_default();
        let mut edited_spec = edited.spec.clone();
        // The operator writes the default role into the spec of a pool that has a MachinePool.
        if edited_spec.role_name.is_none() && !edited_spec.is_standalone() {
            edited_spec.role_name.clone_from(&live_spec.role_name);
        }
        let mut changes = Vec::new();
        diff_values(&"spec".into(), &to_printable_json(live_spec), &to_printable_json(edited_spec), &mut changes);

        let mut diff = Self::default();
        for mut change in changes {
            let field = SpecField::find(&change.field);
            // Whether `desiredSize` is set determines whether an autoscaler controls the size.
            let changes_size_control = field == Some(SpecField::ScalingDesiredSize)
                && live.is_some()
                && (change.from.is_null() || change.to.is_null());
            if changes_size_control || field.is_some_and(|field| POLICY_FIELDS.contains(&field)) {
                diff.policies.push(change);
                continue;
            }
            if field == Some(SpecField::AwsLaunchTemplateUserData) {
                change.field = USER_DATA_FIELD.into();
            }
            diff.settings.push((change, field.map_or(Impact::InPlace, SpecField::impact)));
        }
        diff.policies.extend(live.into_iter().flat_map(|live| diff_metadata(live, edited)));
        diff
    }
}

fn diff_metadata(live: &Pool, edited: &Pool) -> impl Iterator<Item = FieldChange> {
    let label = FieldPath::from("metadata.labels").key(names::MANAGED_LABEL);
    let [was_managed, is_managed] = [live, edited].map(|pool| pool.meta.label(names::MANAGED_LABEL));
    let [was_paused, is_paused] = [live, edited].map(|pool| pool.meta.is_paused());
    [FieldChange::between(label, was_managed, is_managed), FieldChange::between("paused", was_paused, is_paused)]
        .into_iter()
        .flatten()
}

/// Omits what the operator writes, and what may contain a secret.
fn to_printable_json(mut spec: PoolSpec) -> Value {
    spec.provider_id_list.clear();
    spec.deletion_policy.get_or_insert(DeletionPolicy::Delete);
    spec.lifecycle_hooks.iter_mut().for_each(|hook| hook.notification_metadata = None);
    let mut value = json::to_compact_json(&spec);
    if let Some(user_data) = value.pointer_mut("/awsLaunchTemplate/userData") {
        *user_data = format!("digest {}", json::compute_digest(user_data)).into();
    }
    value
}

/// Appends one change for each scalar or list that differs.
fn diff_values(path: &FieldPath, from: &Value, to: &Value, changes: &mut Vec<FieldChange>) {
    if from.is_object() || to.is_object() {
        let is_map = [SpecField::Labels, SpecField::AdditionalTags].iter().any(|map| map.path() == path.as_str());
        let keys: BTreeSet<_> =
            [from, to].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
        for key in keys {
            diff_values(&if is_map { path.key(key) } else { path.child(key) }, &from[key], &to[key], changes);
        }
    } else if from.is_boolean() || to.is_boolean() {
        // An unset flag is false.
        changes.extend(FieldChange::between(path, *from == true, *to == true));
    } else {
        changes.extend(FieldChange::between(path, from, to));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::kind::Kind;
    use serde_json::json;

    fn diff_specs(live: Value, edited: Value) -> SpecDiff {
        let [live, edited] = [live, edited].map(|spec| Pool::from_json(Kind::Pool, &json!({"spec": spec})));
        SpecDiff::new(Some(&live), &edited)
    }

    #[test]
    fn policy_changes_are_compared_by_their_effective_values() {
        for (live, edited, expected) in [
            (json!({}), json!({"deletionPolicy": "Delete", "rollout": {"force": false}}), &[][..]),
            (json!({"providerIDList": ["a"], "roleName": "nodes"}), json!({}), &[]),
            (json!({"deletionPolicy": "Retain"}), json!({}), &["spec.deletionPolicy: Retain -> Delete"]),
            (json!({"deletionProtection": true}), json!({}), &["spec.deletionProtection: true -> false"]),
            (
                json!({"drain": {"policy": "Required"}}),
                json!({"rollout": {"force": true}}),
                &["spec.drain.policy: Required -> (none)", "spec.rollout.force: false -> true"],
            ),
            (json!({}), json!({"scaling": {"desiredSize": 3}}), &["spec.scaling.desiredSize: (none) -> 3"]),
        ] {
            let diff = diff_specs(live, edited);
            assert_eq!(diff.policies.iter().map(ToString::to_string).collect::<Vec<_>>(), expected);
            assert!(diff.settings.is_empty());
        }
    }

    #[test]
    fn settings_have_an_impact_and_contain_no_secret() {
        let hook = json!({
            "name": "drain",
            "lifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
            "notificationMetadata": "hunter2",
        });
        let template = json!({"userData": {"script": "hunter2"}});
        let edited = json!({"awsLaunchTemplate": template, "labels": {"a.b": "c"}, "lifecycleHooks": [hook]});
        let settings = diff_specs(json!({}), edited).settings;
        let fields: Vec<_> = settings.iter().map(|(change, impact)| (change.field.as_str(), *impact)).collect();
        let expected = [
            (USER_DATA_FIELD, Impact::Rollout),
            ("spec.labels[a.b]", Impact::InPlace),
            ("spec.lifecycleHooks", Impact::InPlace),
        ];
        assert_eq!(fields, expected);
        assert!(!format!("{settings:?}").contains("hunter2"));
    }
}
