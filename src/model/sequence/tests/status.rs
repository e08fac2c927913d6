use super::*;
use crate::api::{diagnostic::Reason, sequence::StagePhase::*};

#[test]
fn status_shows_the_phase_of_each_stage() {
    let waiting = || with_pending("WaitingForStage");
    let exhausted = merge(with_update("Failed"), with_reason("UpdateFailed", true));
    let blocked = merge(waiting(), with_reason("SequenceBlocked", true));
    for (staging, production, expected_phases, expected_reasons) in [
        (json!({}), json!({}), [Complete, Complete], vec![]),
        (with_update("InProgress"), waiting(), [Rolling, Waiting], vec![Reason::Rolling, Reason::WaitingForStage]),
        (with_update("Failed"), json!({}), [Failed, Complete], vec![Reason::RetryBackoff]),
        (exhausted, json!({}), [Failed, Complete], vec![Reason::UpdateFailed]),
        (with_finished_update(1), waiting(), [Soaking, Waiting], vec![Reason::WaitingForStage; 2]),
        (with_finished_update(61), waiting(), [Complete, WaitingForApproval], vec![Reason::WaitingForStage]),
        (
            with_reason("Paused", false),
            blocked,
            [Waiting, Blocked],
            vec![Reason::WaitingForStage, Reason::SequenceBlocked],
        ),
    ] {
        let fleet = build_fleet(json!({"approval": "Manual"}));
        let index = build_index(fleet, [("staging-a", staging), ("production-a", production)]);
        let report = index.build_report(index.find_sequence("fleet").unwrap(), NOW);
        let phases: Vec<_> = report.status.stages.iter().map(|stage| stage.phase).collect();
        assert_eq!(phases, [Complete, expected_phases[0], expected_phases[1]]);
        assert_eq!(
            report.status.phase,
            expected_phases.into_iter().find(|phase| *phase != Complete).or(Some(Complete))
        );
        assert_eq!(Vec::from_iter(report.diagnostics.iter().map(|diagnostic| diagnostic.reason)), expected_reasons);
    }
}

#[test]
fn status_counts_each_stage_and_names_the_unselected_pools() {
    let pools = [
        ("dev-a", json!({})),
        ("dev-b", with_pending("RollLimit")),
        ("dev-c", with_update("InProgress")),
        ("dev-d", with_update("Failed")),
        ("prod-a", json!({})),
        ("capa-a", json!({"metadata": {"labels": {names::MANAGED_LABEL: null}}})),
    ];
    let index = build_index(build_fleet(json!({})), pools);
    let report = index.build_report(index.find_sequence("fleet").unwrap(), NOW);
    let dev = &report.status.stages[0];
    assert_eq!([dev.pools, dev.up_to_date, dev.pending, dev.rolling, dev.failed], [4, 1, 1, 1, 1]);
    assert_eq!(report.status.current_stage.as_deref(), Some("dev"));
    assert_eq!(report.status.unselected_pools, ["default/prod-a"]);
    let expected = Reason::PoolsNotSelected.with_message("no stage selects 1 pool: default/prod-a");
    assert_eq!(report.diagnostics.last(), Some(&expected));
}
