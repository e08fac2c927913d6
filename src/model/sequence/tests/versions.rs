use super::*;
use crate::{api::sequence_membership::VersionAlias, model::sequence::VersionTracker};

fn with_pinned(version: &str) -> Value {
    with_source(version, None)
}

fn with_follower(running: &str, resolved: &str) -> Value {
    with_source(running, Some((resolved, resolved)))
}

#[test]
fn follower_moves_to_the_version_that_earlier_stages_have_proven() {
    let without_nodes = |fields| merge(fields, json!({"status": {"replicas": 0}}));
    let rolling = merge(with_follower("10", "10"), with_update("InProgress"));
    // Production runs version 2, and its alias resolves to 10.
    for (dev, staging, can_wait, expected_version, expected_pin) in [
        (json!({}), json!({}), true, "10", None),
        (with_follower("10", "10"), with_follower("10", "10"), true, "10", None),
        (json!({}), with_pinned("11"), true, "10", None),
        (with_follower("10", "10"), with_follower("9", "10"), true, "9", None),
        (with_pinned("3"), with_pinned("9"), true, "3", Some("dev")),
        (with_follower("10", "10"), with_pinned("2"), true, "2", Some("staging")),
        (json!({}), with_pinned("1"), true, "2", Some("staging")),
        (json!({}), with_follower("2", "10"), true, "10", None),
        (json!({}), with_follower("2", "10"), false, "2", None),
        (json!({}), rolling, false, "2", None),
        (with_follower("10", "10"), without_nodes(with_pinned("1")), true, "10", None),
        (json!({}), without_nodes(with_pinned("10")), true, "2", Some("staging")),
    ] {
        let description = format!("dev {dev}, staging {staging}");
        let pools = [("dev-a", dev), ("staging-a", staging), ("production-a", json!({}))];
        let index = build_index(build_fleet(json!({})), pools);
        let stages = &index.find_pool(&Kind::Pool.key("default", "production-a")).unwrap().stages;
        let choice =
            index.read_source_versions(stages, SOURCE).choose_version(VersionAlias::Latest, "10", Some("2"), can_wait);
        let expected_pin = expected_pin.map(|stage| format!("stage {stage} of sequence fleet"));
        assert_eq!((choice.version.as_str(), choice.pinning_stage), (expected_version, expected_pin), "{description}");
    }
}

#[test]
fn new_version_enqueues_each_outdated_follower_once() {
    let pools = [
        ("dev-a", with_follower("1", "1")),
        ("staging-a", with_pinned("1")),
        ("production-a", with_follower("1", "1")),
    ];
    let (mut index, mut tracker) = (build_index(build_fleet(json!({})), pools), VersionTracker::default());
    let steps: [(_, _, &[&str]); 5] = [
        ("dev-a", with_follower("1", "1"), &[]),
        ("production-a", with_source("1", Some(("2", "1"))), &["dev-a"]),
        ("production-a", with_source("1", Some(("2", "1"))), &[]),
        ("dev-a", with_follower("2", "2"), &[]),
        ("staging-a", with_pinned("2"), &["production-a"]),
    ];
    for (name, fields, expected) in steps {
        index.insert_pool(build_pool(name, fields));
        let outdated = tracker.list_outdated_followers(&index);
        assert_eq!(Vec::from_iter(outdated.iter().map(|entry| entry.pool.key.name.as_str())), expected, "after {name}");
    }
}
