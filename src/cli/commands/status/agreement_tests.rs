//! For every reason: the conditions, the table and exit code of `ekspool status`, and the metrics agree.

use super::{
    summary::Summary,
    table::{TableLayout, render_pool_table},
};
use crate::{
    api::{
        diagnostic::{Reason, Severity},
        kind::Kind,
        names,
        object::Pool,
        status::ConditionType,
    },
    model::nodegroup::{Nodegroup, NodegroupState},
    operator::pool_metrics::{register_pool_counts, register_pool_series},
    plan::{
        ObservedNodegroup, PlanReport,
        status::{StatusInput, build_status},
    },
};
use jiff::Timestamp;
use prometheus_client::{encoding::text::encode, registry::Registry};
use serde_json::json;
use std::sync::Arc;
use strum::VariantArray;

/// A pool with the status that the operator writes for `reasons`. It has a node group in service or none.
fn build_pool(reasons: &[Reason], is_in_service: bool) -> Pool {
    let metadata =
        json!({"namespace": "team", "name": "web", "generation": 1, "labels": {names::MANAGED_LABEL: "true"}});
    let mut pool = Pool::from_json(Kind::Pool, &json!({"metadata": metadata}));
    let nodegroup = Nodegroup { state: NodegroupState::Active, ..Nodegroup::default() };
    let report = PlanReport {
        nodegroup: if is_in_service {
            ObservedNodegroup::Present(Box::new(nodegroup))
        } else {
            ObservedNodegroup::Absent
        },
        provider_ids: Some(Vec::new()),
        diagnostics: reasons.iter().map(|reason| reason.with_message("the cause")).collect(),
        ..PlanReport::default()
    };
    pool.status =
        build_status(&pool.status, &report, &StatusInput { pool: &pool, now: Timestamp::UNIX_EPOCH, desired: None });
    pool
}

struct Expected {
    state: &'static str,
    reason: Option<Reason>,
    exit_code: Option<u8>,
    is_ready: bool,
    is_degraded: bool,
}

/// The documented meaning of each severity. It does not use `PoolState`, which is under test.
fn build_expected(reason: Reason, is_in_service: bool, has_health_issue: bool) -> Expected {
    let (state, shown_reason, exit_code) = match (reason.severity(), reason) {
        (Severity::Stalled, _) => ("Stalled", Some(reason), Some(2)),
        (_, Reason::Unhealthy) => ("Degraded", Some(reason), Some(2)),
        (Severity::Waiting, _) => ("Progressing", Some(reason), None),
        _ if !is_in_service => ("Progressing", Some(Reason::Creating), None),
        _ if has_health_issue => ("Degraded", Some(Reason::Degraded), Some(2)),
        (_, Reason::MixedNodes) => ("Degraded", Some(reason), Some(2)),
        (Severity::Warning, _) => ("UpToDate", None, Some(0)),
    };
    Expected {
        state,
        reason: shown_reason,
        exit_code,
        is_ready: is_in_service && !has_health_issue && state != "Stalled",
        is_degraded: has_health_issue || state == "Degraded",
    }
}

fn assert_conditions(pool: &Pool, reason: Reason, expected: &Expected, case: &str) {
    let is_true = |kind| pool.status.find_true_condition(kind).is_some();
    assert_eq!(is_true(ConditionType::Ready), expected.is_ready, "{case}");
    assert_eq!(is_true(ConditionType::Stalled), expected.state == "Stalled", "{case}");
    // A node group that is only unhealthy still matches its spec.
    let matches_spec = expected.reason.is_none_or(|shown| shown == Reason::Degraded) && reason != Reason::MixedNodes;
    assert_eq!(is_true(ConditionType::UpToDate), matches_spec, "{case}");
    let is_reported = pool.status.conditions.iter().any(|condition| condition.parse_reason() == Some(reason));
    assert!(is_reported, "{case}: no condition has the reason");
}

fn assert_cli(pool: &Pool, expected: &Expected, case: &str) {
    let summary = Summary::from_pool(pool);
    assert_eq!(summary.get_exit_code(), expected.exit_code, "{case}");
    assert_eq!(json!(summary)["phase"], expected.state, "{case}");
    assert_eq!(summary.next_step.is_some(), expected.reason.is_some(), "{case}");

    let table = render_pool_table(std::slice::from_ref(pool), TableLayout { has_namespace: false, is_wide: false });
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    let get_cell = |column| rows[1][rows[0].iter().position(|header| *header == column).unwrap()];
    assert_eq!(get_cell("READY"), expected.is_ready.to_string(), "{case}");
    let state_cell = get_cell("STATE");
    assert!(expected.reason.is_none_or(|reason| state_cell.contains(&reason.to_string())), "{case}: {state_cell}");
    assert_eq!(state_cell.contains("UpToDate"), expected.state == "UpToDate", "{case}: {state_cell}");
    assert_eq!(state_cell.contains("Stalled:"), expected.state == "Stalled", "{case}: {state_cell}");
    assert_eq!(state_cell.contains("Degraded"), expected.is_degraded, "{case}: {state_cell}");
}

fn assert_metrics(pool: &Pool, expected: &Expected, case: &str) {
    let (mut registry, pools, mut text) = (Registry::default(), [Arc::new(pool.clone())], String::new());
    register_pool_counts(&mut registry, &pools);
    register_pool_series(&mut registry, &pools);
    encode(&mut text, &registry).unwrap();
    let labels = r#"namespace="team",name="web""#;
    let reason = expected.reason.map(|reason| reason.to_string()).unwrap_or_default();
    let is_up_to_date = pool.status.find_true_condition(ConditionType::UpToDate).is_some();
    for (series, value) in [
        (format!(r#"pool_state{{{labels},state="{}",reason="{reason}"}}"#, expected.state), true),
        (format!("pool_ready{{{labels}}}"), expected.is_ready),
        (format!("pool_degraded{{{labels}}}"), expected.is_degraded),
        (r#"pools{state="ready"}"#.into(), expected.is_ready),
        (r#"pools{state="degraded"}"#.into(), expected.is_degraded),
        (r#"pools{state="stalled"}"#.into(), expected.state == "Stalled"),
        (r#"pools{state="up_to_date"}"#.into(), is_up_to_date),
    ] {
        let sample = format!("{series} {}", u8::from(value));
        assert!(text.lines().any(|line| line == sample), "{case}: {sample} is not in\n{text}");
    }
}

#[test]
fn conditions_cli_and_metrics_agree_for_every_reason() {
    for &reason in Reason::VARIANTS {
        for (is_in_service, has_health_issue) in [(true, false), (true, true), (false, false)] {
            let reasons = if has_health_issue { vec![reason, Reason::Degraded] } else { vec![reason] };
            let pool = build_pool(&reasons, is_in_service);
            let has_health_issue = is_in_service && reasons.contains(&Reason::Degraded);
            let expected = build_expected(reason, is_in_service, has_health_issue);
            let case = format!("{reasons:?}, in service: {is_in_service}");
            assert_conditions(&pool, reason, &expected, &case);
            assert_cli(&pool, &expected, &case);
            assert_metrics(&pool, &expected, &case);
        }
    }
}
