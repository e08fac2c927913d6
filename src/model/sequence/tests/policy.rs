use super::*;
use crate::model::{
    Tags,
    sequence::{SequencePolicy, compute_approval_digest},
};

fn parse_stages(stages: Value) -> SequencePolicy {
    SequencePolicy::parse(build_sequence("fleet", json!({"spec": {"stages": stages}})))
}

fn build_labels(key: &str, value: &str) -> Tags {
    [(key.to_owned(), value.to_owned())].into()
}

#[test]
fn pool_belongs_to_the_first_stage_that_selects_it() {
    let not_dev = json!({"matchExpressions": [{"key": "environment", "operator": "NotIn", "values": ["dev"]}]});
    let sequence = parse_stages(json!([
        build_stage("staging", json!({"namespaceSelector": {"matchLabels": {"team": "a"}}})),
        {"name": "most", "poolSelector": not_dev},
        {"name": "rest", "poolSelector": {}},
    ]));
    assert_eq!(sequence.errors, []);
    for (environment, team, expected) in [("staging", "a", 0), ("staging", "b", 1), ("other", "a", 1), ("dev", "a", 2)]
    {
        let actual = sequence.find_stage(&build_labels("environment", environment), Some(&build_labels("team", team)));
        assert_eq!(actual, Some(expected), "{environment} in a namespace of team {team}");
    }
}

#[test]
fn namespace_label_change_moves_its_pools() {
    let fleet = build_fleet(json!({"namespaceSelector": {"matchLabels": {"team": "a"}}}));
    let mut index = build_index(fleet, [("production-a", json!({}))]);
    for (team, expected_count) in [("b", 1), ("a", 0)] {
        index.insert_namespace("default", build_labels("team", team));
        assert_eq!(index.list_unselected_pools().count(), expected_count);
    }
}

#[test]
fn each_invalid_value_is_reported_with_its_stage_and_still_selects_pools() {
    let with_expression = |expression: Value| json!({"poolSelector": {"matchExpressions": [expression]}});
    for (fields, field, text) in [
        (json!({"name": "dev"}), "name", "stage \"dev\": the name occurs more than once"),
        (json!({"name": "a b"}), "name", "stage \"a b\": use 1 to 63"),
        (json!({"soak": "-1s"}), "soak", "stage \"staging\": \"-1s\" is not a duration"),
        (json!({"maxConcurrent": 0}), "maxConcurrent", "0 is not a positive count"),
        (json!({"maxConcurrent": "101%"}), "maxConcurrent", "\"101%\" is not"),
        (json!({"poolSelector": {"matchLabels": {"a b": "c"}}}), "poolSelector.matchLabels[a b]", "label key"),
        (json!({"namespaceSelector": {"matchLabels": {"a": "b c"}}}), "namespaceSelector.matchLabels[a]", "\"b c\""),
        (with_expression(json!({"key": "a", "operator": "Is"})), "poolSelector.matchExpressions[0]", "\"Is\" is not"),
        (with_expression(json!({"key": "a", "operator": "In"})), "poolSelector.matchExpressions[0]", "one or more"),
        (
            with_expression(json!({"key": "a", "operator": "Exists", "values": ["b"]})),
            "poolSelector.matchExpressions[0]",
            "takes no values",
        ),
    ] {
        let sequence = parse_stages(json!([build_stage("dev", json!({})), build_stage("staging", fields)]));
        let [error] = sequence.errors.as_slice() else { panic!("{field}: {:?}", sequence.errors) };
        let message = error.to_string();
        assert!(message.starts_with(&format!("spec.stages[1].{field}: ")) && message.contains(text), "{message}");
        assert_eq!(
            sequence.find_stage(&build_labels("environment", "staging"), Some(&Tags::new())),
            Some(1),
            "{field}"
        );
    }
}

#[test]
fn approval_digest_is_stable() {
    assert_eq!(compute_approval_digest(&Kind::Pool.key("default", "web"), TARGET), "ec1dcd52c556fa01");
}
