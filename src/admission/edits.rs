//! Records who edited a pool, for its rollout history.
//!
//! The annotation is computed from the stored object and the authenticated user, so a manifest cannot set it. It has no
//! time and changes only with the tracked values, so a dry run of an unchanged manifest shows no difference.

use super::{mutate::has_valid_structure, set_annotation};
use crate::{
    api::{history::PoolEdit, meta::Meta, names},
    plan::conditions::truncate,
    util::json::{get_path, is_blank, to_canonical_json},
    validation::impact::{Impact, SpecField},
};
use serde_json::{Value, json};
use strum::VariantArray;

const MAX_EDITS: usize = 5;
const MAX_USERNAME_LENGTH: usize = 256;

/// Sets [`names::EDITS`] on `pool`, which has been through the other mutations. `old` is `None` on CREATE.
pub fn record_edit(pool: &mut Value, old: Option<&Value>, username: &str) {
    if !has_valid_structure(pool) {
        return;
    }
    if !Meta::from_json(pool).is_claimed() {
        return set_annotation(pool, names::EDITS, None);
    }
    // The webhook does not see the writes to an unclaimed pool, so its annotation could be anything.
    let old = old.map(|old| (old, Meta::from_json(old))).filter(|(_, meta)| meta.is_claimed());
    let mut edits = old.as_ref().map(|(_, meta)| PoolEdit::list_from_meta(meta)).unwrap_or_default();
    if old.is_none_or(|(old, _)| can_replace_nodes(old, pool)) {
        let number = edits.last().map_or(1, |last| last.number.saturating_add(1));
        let user = truncate(username, MAX_USERNAME_LENGTH).to_owned();
        edits.retain(|edit| edit.user != user);
        edits.push(PoolEdit { number, user });
        edits.drain(..edits.len().saturating_sub(MAX_EDITS));
    }
    let annotation = (!edits.is_empty()).then(|| json!(edits).to_string());
    set_annotation(pool, names::EDITS, annotation.as_deref());
}

/// Whether the update changes what the nodes should be, releases a rollout, or requests one.
fn can_replace_nodes(old: &Value, new: &Value) -> bool {
    // The operator fills in the role of a pool that has a MachinePool.
    let is_role_defaulted = is_blank(&old["spec"]["roleName"]) && is_blank(&new["spec"]["eksClusterName"]);
    let is_tracked = |field: &&SpecField| match field {
        SpecField::RoleName => !is_role_defaulted,
        SpecField::Rollout => true,
        _ => matches!(field.impact(), Impact::Rollout | Impact::Replacement),
    };
    let select_values = |pool: &Value| {
        let fields = SpecField::VARIANTS.iter().filter(is_tracked);
        to_canonical_json(&Value::from_iter(fields.map(|field| (field.path(), get_path(pool, field.path()).clone()))))
    };
    let is_new_request = |name: &str| {
        let request = &new["metadata"]["annotations"][name];
        !request.is_null() && *request != old["metadata"]["annotations"][name]
    };
    select_values(old) != select_values(new) || is_new_request(names::RESTART) || is_new_request(names::RETRY)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORGED: &str = r#"[{"number":9,"user":"forged"}]"#;

    fn build_pool() -> Value {
        json!({"metadata": {"labels": {names::MANAGED_LABEL: "true"}}, "spec": {"amiVersion": "1"}})
    }

    fn admit_patch(old: &Value, patch: &Value, username: &str) -> Value {
        let mut pool = old.clone();
        json_patch::merge(&mut pool, patch);
        record_edit(&mut pool, Some(old), username);
        pool
    }

    fn list_editors(pool: &Value) -> Vec<String> {
        PoolEdit::list_from_meta(&Meta::from_json(pool)).into_iter().map(|edit| edit.user).collect()
    }

    #[test]
    fn only_edits_that_can_replace_nodes_change_the_annotation() {
        let mut created = build_pool();
        created["metadata"]["annotations"][names::EDITS] = json!(FORGED);
        record_edit(&mut created, None, "ann");
        for (patch, expected) in [
            (json!({}), &["ann"][..]),
            (json!({"spec": {"scaling": {"desiredSize": 3}, "providerIDList": ["a"], "roleName": "nodes"}}), &["ann"]),
            (json!({"spec": {"awsLaunchTemplate": {"ami": {}}, "subnetIDs": []}}), &["ann"]),
            (json!({"metadata": {"annotations": null}}), &["ann"]),
            (json!({"metadata": {"annotations": {names::EDITS: FORGED}}}), &["ann"]),
            (json!({"metadata": {"annotations": {names::EDITS: FORGED, names::DELETE_FOR_MOVE: ""}}}), &["ann"]),
            (
                json!({"metadata": {"annotations": {names::EDITS: FORGED}}, "spec": {"amiVersion": "2"}}),
                &["ann", "bob"],
            ),
            (json!({"spec": {"diskSize": 40}}), &["ann", "bob"]),
            (json!({"spec": {"rollout": {"amiUpdates": "Automatic"}}}), &["ann", "bob"]),
            (json!({"metadata": {"annotations": {names::RESTART: "1"}}}), &["ann", "bob"]),
            (json!({"metadata": {"labels": {names::MANAGED_LABEL: "false"}}}), &[]),
        ] {
            assert_eq!(list_editors(&admit_patch(&created, &patch, "bob")), expected, "{patch}");
        }
    }

    #[test]
    fn annotation_of_an_unclaimed_pool_is_discarded_by_the_claim() {
        let unclaimed = json!({"metadata": {"annotations": {names::EDITS: FORGED}}, "spec": {}});
        assert_eq!(list_editors(&admit_patch(&unclaimed, &build_pool(), "ann")), ["ann"]);
    }

    #[test]
    fn the_latest_edit_of_the_last_five_users_is_kept() {
        let mut pool = build_pool();
        for (index, user) in ["a", "b", "c", "d", "e", "f", "c"].into_iter().enumerate() {
            pool = admit_patch(&pool, &json!({"spec": {"diskSize": index}}), user);
        }
        assert_eq!(list_editors(&pool), ["b", "d", "e", "f", "c"]);
    }
}
