//! A crash after any one write changes nothing about the result.

use super::fixture::{Case, Fixture, Size, Template};
use crate::workload::NodeFault;
use ekspool::api::{names, replacement::ReplacementPhase};

const CASES: [Case; 3] = [
    build_case(Template::None, Template::Managed, Size::Fixed),
    build_case(Template::Managed, Template::Managed, Size::Autoscaled),
    build_case(Template::Managed, Template::UserProvided, Size::Zero),
];

const fn build_case(old_template: Template, new_template: Template, size: Size) -> Case {
    let has_machine_pool = matches!(size, Size::Autoscaled);
    Case { old_template, new_template, has_machine_pool, size, read_lag_seconds: 20 }
}

/// Runs `scenario` once for each of its writes, and at last without a crash. Its assertions describe the result.
fn crash_after_each_write(cases: &[Case], scenario: impl Fn(&mut Fixture)) {
    for case in cases {
        for write_number in 1.. {
            let mut fixture = Fixture::new(*case);
            fixture.simulation.writes_until_crash = Some(write_number);
            scenario(&mut fixture);
            if fixture.simulation.crash_count == 0 {
                assert!(write_number > 1, "the scenario made no write");
                break;
            }
        }
    }
}

/// Runs `scenario` once for each case, with a crash after every write.
fn run_in_crash_loop(cases: &[Case], scenario: impl Fn(&mut Fixture)) {
    for case in cases {
        let mut fixture = Fixture::new(*case);
        fixture.simulation.is_crash_looping = true;
        scenario(&mut fixture);
    }
}

/// The writes before the soak do not count towards `writes_until_crash`.
fn start_soak(fixture: &mut Fixture) {
    let writes_until_crash = fixture.simulation.writes_until_crash.take();
    fixture.apply_new_spec();
    fixture.run_until_phase(ReplacementPhase::Soaking);
    fixture.simulation.writes_until_crash = writes_until_crash;
}

#[test]
fn a_replacement_completes() {
    let scenario = |fixture: &mut Fixture| {
        fixture.apply_new_spec();
        fixture.run_until_up_to_date();
        fixture.check_new_spec();
        fixture.check_replacement_count(1);
    };
    crash_after_each_write(&CASES[..1], scenario);
    run_in_crash_loop(&CASES, scenario);
}

#[test]
fn a_restart_happens_once() {
    run_in_crash_loop(&CASES, |fixture| {
        fixture.annotate_pool(names::RESTART);
        fixture.run_until_phase(ReplacementPhase::Deleting);
        fixture.run_until_up_to_date();
        fixture.check_old_spec();
        fixture.check_replacement_count(1);
    });
}

#[test]
fn a_revert_rolls_back() {
    crash_after_each_write(&CASES[1..2], |fixture| {
        start_soak(fixture);
        fixture.apply_old_spec();
        fixture.run_until_up_to_date();
        fixture.check_old_spec();
        fixture.check_replacement_count(1);
    });
}

#[test]
fn a_failed_replacement_rolls_back_once() {
    run_in_crash_loop(&CASES[..2], |fixture| {
        fixture.simulation.workload.fault = Some(NodeFault::PodsNeverReady);
        fixture.apply_new_spec();
        fixture.run_until_rolled_back();
        fixture.check_old_spec();
        fixture.check_replacement_count(1);
    });
}

#[test]
fn a_deletion_drains_first() {
    crash_after_each_write(&CASES[1..2], Fixture::delete_and_check_no_leaks);
}

#[test]
fn a_deletion_during_a_replacement_drains_both_nodegroups() {
    run_in_crash_loop(&CASES[..2], |fixture| {
        start_soak(fixture);
        fixture.delete_and_check_no_leaks();
    });
}
