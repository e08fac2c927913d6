use super::*;
use crate::model::sequence::{StageId, WaitCause::*, compute_approval_digest};

#[test]
fn each_state_of_an_earlier_pool_decides_the_gate() {
    let finished_at = NOW - jiff::SignedDuration::from_mins(59);
    let failure = json!({"failedReplacement": {"target": {"specDigest": "a", "digest": "b"}, "message": "not Ready"}});
    let closed_failure = json!({"status": {"update": {"state": "Failed", "closed": true}}});
    let degraded = json!({"status": {"nodegroup": {"healthIssues": [{"code": "NodeCreationFailure"}]}}});
    for (fields, expected) in [
        (json!({}), None),
        (
            with_pending("Settling"),
            Some((EarlierPool, "stage staging of sequence fleet: pool default/staging-a has a")),
        ),
        (with_pending("Held"), Some((EarlierPool, "spec.rollout.hold"))),
        (with_update("Requested"), Some((EarlierPool, "pending or in progress"))),
        (with_update("InProgress"), Some((EarlierPool, "pending or in progress"))),
        (with_update("Failed"), Some((EarlierPool, "staging-a has a failed rollout"))),
        (with_binding("staging-a", failure), Some((EarlierPool, "has a failed rollout"))),
        (closed_failure, None),
        (with_reason("TemplateInvalid", true), Some((EarlierPool, "is stalled"))),
        (degraded, Some((EarlierPool, "is not healthy"))),
        (json!({"status": {"ready": false}}), Some((EarlierPool, "is not healthy"))),
        (with_reason("WaitingForControlPlane", false), Some((EarlierPool, "is not up to date"))),
        (json!({"metadata": {"generation": 2}}), Some((EarlierPool, "is not up to date"))),
        (json!({"status": {"sequence": null}}), Some((EarlierPool, "is not up to date"))),
        (json!({"status": null}), Some((EarlierPool, "is not up to date"))),
        (with_finished_update(59), Some((Soak, "soaks until 2027-01-15T08:01:00Z after the rollout of pool default/"))),
        (with_finished_update(60), None),
        (with_binding("staging-a", json!({"replacedAt": finished_at})), Some((Soak, "soaks until"))),
        (with_binding("staging-a", json!({"lastRollout": {"finishedAt": finished_at}})), Some((Soak, "soaks until"))),
        (with_reason("Paused", false), Some((Blocked, "staging-a is paused"))),
        (json!({"metadata": {"annotations": {names::PAUSED: "true"}}}), Some((Blocked, "staging-a is paused"))),
        (json!({"metadata": {"annotations": {names::PAUSED: names::CAPA_PAUSE_VALUE}}}), None),
        (with_reason("SequenceBlocked", true), Some((Blocked, "is itself blocked"))),
        (merge(with_update("Failed"), json!({"metadata": {"deletionTimestamp": NOW}})), None),
        (merge(with_update("Failed"), json!({"metadata": {"labels": {names::MANAGED_LABEL: "false"}}})), None),
    ] {
        let pools =
            [("dev-a", json!({})), ("staging-a", fields), ("staging-b", json!({})), ("production-a", json!({}))];
        let mut index = build_index(build_fleet(json!({})), pools);
        assert_wait(find_wait(&index, "production-a"), expected);
        assert_wait(find_wait(&index, "staging-b"), None);
        assert_wait(find_wait(&index, "dev-a"), None);
        index.remove_pool(&Kind::Pool.key("default", "staging-a"));
        assert_wait(find_wait(&index, "production-a"), None);
    }
}

#[test]
fn stage_waits_for_all_earlier_ones_and_no_unselected_pool() {
    let pools = [("dev-a", with_update("Failed")), ("production-a", json!({})), ("other-a", with_update("Failed"))];
    let mut index = build_index(build_fleet(json!({})), pools);
    assert_wait(find_wait(&index, "production-a"), Some((EarlierPool, "stage dev")));
    assert_wait(find_wait(&index, "other-a"), None);
    index.insert_pool(build_pool("dev-a", json!({})));
    assert_wait(find_wait(&index, "production-a"), None);
    index.is_incomplete = true;
    assert_wait(find_wait(&index, "other-a"), Some((IncompleteIndex, "list the pools")));
    index.retain_sequences(|_| false);
    assert_wait(find_wait(&index, "production-a"), None);
}

#[test]
fn older_version_of_a_pool_does_not_replace_a_newer_one() {
    let with_version = |version: &str, fields| merge(fields, json!({"metadata": {"resourceVersion": version}}));
    let versions = [("dev-a", with_version("10", with_update("InProgress"))), ("dev-a", with_version("9", json!({})))];
    let index = build_index(build_fleet(json!({})), versions.into_iter().chain([("staging-a", json!({}))]));
    assert_wait(find_wait(&index, "staging-a"), Some((EarlierPool, "in progress")));
}

#[test]
fn paused_or_invalid_sequence_stops_its_first_stage() {
    let paused = merge(build_fleet(json!({})), json!({"spec": {"paused": true}}));
    for (fleet, expected) in [
        (paused, (SequencePaused, "spec.paused of sequence fleet")),
        (build_fleet(json!({"soak": "1 fortnight"})), (Blocked, "sequence fleet is invalid: spec.stages[2].soak")),
        (json!({"spec": {"stages": 1}}), (Blocked, "sequence fleet is invalid: spec.stages")),
    ] {
        assert_wait(find_wait(&build_index(fleet, [("dev-a", json!({}))]), "dev-a"), Some(expected));
    }
}

#[test]
fn approval_covers_one_target_of_one_pool() {
    let digest = |name, target| compute_approval_digest(&Kind::Pool.key("default", name), target);
    let format_approval = |digest: String| json!({"approvedAt": NOW, "targets": [digest]}).to_string();
    let unapproved = Some((Approval, "`ekspool rollout approve fleet production`"));
    for (stage, approval, expected) in [
        ("production", format_approval(digest("production-a", TARGET)), None),
        ("production", format_approval(digest("production-a", "template version 3")), unapproved),
        ("production", format_approval(digest("production-b", TARGET)), unapproved),
        ("staging", format_approval(digest("production-a", TARGET)), unapproved),
        ("production", "true".to_owned(), unapproved),
    ] {
        let annotations =
            json!({"metadata": {"annotations": {format!("{}{stage}", names::APPROVAL_PREFIX): approval}}});
        let fleet = merge(build_fleet(json!({"approval": "Manual"})), annotations);
        assert_wait(find_wait(&build_index(fleet, [("production-a", json!({}))]), "production-a"), expected);
    }
}

#[test]
fn running_and_failed_rollouts_take_the_slots_of_a_stage() {
    let (idle, rolling, failed) = (json!({}), with_update("InProgress"), with_update("Failed"));
    for (limit, states, expected) in [
        (json!(1), [&idle, &idle, &idle], None),
        (json!(1), [&idle, &rolling, &idle], Some((ConcurrencyLimit, "maxConcurrent, 1"))),
        (json!(1), [&idle, &failed, &idle], Some((ConcurrencyLimit, "production-b has a failed rollout"))),
        (json!(1), [&failed, &failed, &idle], None),
        (json!(1), [&failed, &rolling, &idle], Some((ConcurrencyLimit, "maxConcurrent, 1"))),
        (json!(1), [&with_update("Requested"), &idle, &idle], None),
        (json!("10%"), [&idle, &rolling, &idle], Some((ConcurrencyLimit, "maxConcurrent, 1"))),
        (json!("34%"), [&idle, &rolling, &idle], None),
        (json!("34%"), [&idle, &rolling, &failed], Some((ConcurrencyLimit, "maxConcurrent, 2"))),
        (json!(null), [&idle, &rolling, &failed], None),
    ] {
        let pools = ["production-a", "production-b", "production-c"].into_iter().zip(states.map(Value::clone));
        let index = build_index(build_fleet(json!({"maxConcurrent": limit})), pools);
        assert_wait(find_wait(&index, "production-a"), expected);
    }
}

#[test]
fn pool_obeys_every_sequence_and_opposite_orders_are_a_deadlock() {
    let reversed = json!({"spec": {"stages": [build_stage("production", json!({})), build_stage("dev", json!({}))]}});
    let build_fields = |stage: &str, fields| {
        let stages = [format!("fleet/{stage}"), format!("reversed/{stage}")];
        merge(fields, json!({"status": {"sequence": {"stages": stages}}}))
    };
    let pending = || with_pending("WaitingForStage");
    let deadlock = Some((Blocked, "stage dev of sequence reversed waits for pool default/production-a"));
    for (dev, production, expected_dev, expected_production) in [
        (json!({}), pending(), Some((EarlierPool, "of sequence reversed")), None),
        (pending(), json!({}), None, Some((EarlierPool, "of sequence fleet"))),
        (pending(), pending(), deadlock, deadlock),
    ] {
        let pools = [("dev-a", build_fields("dev", dev)), ("production-a", build_fields("production", production))];
        let mut index = build_index(build_fleet(json!({})), pools);
        index.insert_sequence(build_sequence("reversed", reversed.clone()));
        assert_wait(find_wait(&index, "dev-a"), expected_dev);
        assert_wait(find_wait(&index, "production-a"), expected_production);
    }
}

#[test]
fn unobserved_parent_edit_closes_the_gate_until_the_pool_reports_it() {
    let observing = |digest: &str| json!({"status": {"observedParents": digest}});
    let mut index = build_index(build_fleet(json!({})), [("dev-a", observing("old")), ("staging-a", json!({}))]);
    let [dev, staging] = [0, 1].map(|position| StageId { position, sequence: "fleet".into() });
    let own_stages = [staging];
    assert_eq!(index.list_unchecked_stages(&own_stages, NOW), std::slice::from_ref(&dev));

    index.record_parent_check(&dev, NOW, &[build_pool("dev-a", observing("old"))]);
    assert_eq!(index.list_unchecked_stages(&own_stages, NOW), []);
    index.insert_pool(build_pool("dev-a", observing("old")));
    assert_wait(find_wait(&index, "staging-a"), Some((EarlierPool, "dev-a is not up to date")));
    index.insert_pool(build_pool("dev-a", observing("new")));
    assert_wait(find_wait(&index, "staging-a"), None);

    index.record_parent_check(&dev, NOW, &[build_pool("dev-a", observing("old"))]);
    assert_wait(find_wait(&index, "staging-a"), None);
}

#[test]
fn follower_waits_until_earlier_followers_have_seen_and_proven_its_version() {
    let without_nodes = |fields| merge(fields, json!({"status": {"replicas": 0}}));
    let unverified = |fields| merge(fields, json!({"status": {"sequence": {"unverifiedSince": NOW}}}));
    let current = || with_source("2", Some(("2", "2")));
    for (staging, expected) in [
        (current(), None),
        (with_source("1", Some(("1", "1"))), Some((EarlierPool, "has seen version 1 instead of 2"))),
        (without_nodes(current()), Some((Blocked, "none of its pools has a Ready node on version 2"))),
        (unverified(current()), Some((Blocked, "Ready node"))),
        (json!({}), None),
    ] {
        let production = merge(with_pending("WaitingForStage"), with_source("1", Some(("2", "2"))));
        let index = build_index(build_fleet(json!({})), [("staging-a", staging), ("production-a", production)]);
        assert_wait(find_wait(&index, "production-a"), expected);
    }
}

#[test]
fn control_plane_follower_waits_only_for_older_clusters() {
    let with_versions = |running: &str, cluster: &str| {
        let followed = json!({"alias": "ControlPlane", "resolved": cluster, "target": cluster});
        json!({"status": {"sequence": {"sources": [{"name": "Kubernetes", "running": running, "followed": followed}]}}})
    };
    for (staging, expected) in [("1.9", Some((EarlierPool, "1.9 instead of 1.35"))), ("1.35", None), ("1.36", None)] {
        let production = merge(with_pending("WaitingForStage"), with_versions("1.34", "1.35"));
        let pools = [("staging-a", with_versions(staging, staging)), ("production-a", production)];
        assert_wait(find_wait(&build_index(build_fleet(json!({})), pools), "production-a"), expected);
    }
}
