//! Selects the tags of a node group that become `spec.additionalTags`.

use super::{OPERATOR_TAG_PREFIX, list_validation_errors};
use crate::{api::names, model::Tags, util::text::join_items, validation::MAX_TAGS_PER_RESOURCE};
use serde_json::json;

/// `additionalTags` also applies to the Auto Scaling group, whose tags are `group_tags`.
pub fn select_additional_tags(
    cluster: &str,
    nodegroup_tags: &Tags,
    group_tags: &Tags,
    warnings: &mut Vec<String>,
) -> Tags {
    let cluster_tag = names::format_cluster_tag(cluster);
    let user_tags =
        nodegroup_tags.iter().filter(|(key, _)| !key.starts_with(OPERATOR_TAG_PREFIX) && **key != cluster_tag);
    let mut selected = Tags::new();
    let (mut added_keys, mut omitted_keys) = (Vec::new(), Vec::new());
    for (key, value) in user_tags {
        let mut candidate = selected.clone();
        candidate.insert(key.clone(), value.clone());
        let is_valid = list_validation_errors(&json!({"spec": {"additionalTags": candidate}})).is_empty();
        let fits_group = match group_tags.get(key) {
            Some(group_value) => group_value == value,
            None => group_tags.len() + added_keys.len() < MAX_TAGS_PER_RESOURCE,
        };
        if !is_valid || !fits_group {
            omitted_keys.push(key);
            continue;
        }
        if !group_tags.contains_key(key) {
            added_keys.push(key);
        }
        selected = candidate;
    }
    if !added_keys.is_empty() {
        warnings.push(format!(
            "applying the pool also adds these tags to its Auto Scaling group, which replaces no node: {}",
            join_items(added_keys, ", ")
        ));
    }
    if !omitted_keys.is_empty() {
        warnings.push(format!(
            "these tags remain on the node group but are omitted from spec.additionalTags, because they are reserved, \
             exceed the tag limit, or have another value on its Auto Scaling group: {}",
            join_items(omitted_keys, ", ")
        ));
    }
    selected
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_tags(entries: &[(&str, &str)]) -> Tags {
        entries.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    #[test]
    fn tags_are_kept_unless_they_are_reserved_or_conflict() {
        let nodegroup_tags = build_tags(&[
            ("Name", "web"),
            ("aws:cloudformation:stack-name", "eksctl-demo"),
            ("cost-center", "42"),
            ("kubernetes.io/cluster/demo", "owned"),
            ("team", "web"),
        ]);
        let group_tags = build_tags(&[("Name", "web-node"), ("team", "web")]);
        let mut warnings = Vec::new();
        let selected = select_additional_tags("demo", &nodegroup_tags, &group_tags, &mut warnings);
        assert_eq!(selected, build_tags(&[("cost-center", "42"), ("team", "web")]));
        assert!(warnings[0].ends_with(": cost-center"), "{warnings:?}");
        assert!(warnings[1].ends_with(": Name, aws:cloudformation:stack-name"), "{warnings:?}");
    }

    #[test]
    fn tags_above_the_limits_are_omitted() {
        let build_numbered = |prefix, count| (0..count).map(|index| (format!("{prefix}{index}"), "x".into())).collect();
        for (group_tag_count, expected_count) in [(0, 45), (20, 30)] {
            let (nodegroup_tags, group_tags): (Tags, Tags) =
                (build_numbered("a", 48), build_numbered("b", group_tag_count));
            assert_eq!(
                select_additional_tags("demo", &nodegroup_tags, &group_tags, &mut Vec::new()).len(),
                expected_count
            );
        }
    }
}
