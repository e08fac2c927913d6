//! Random edits, restarts and faults during replacements. Once the faults stop, the pool must reach its last spec.

use super::fixture::{Fixture, NEW_INSTANCE_TYPE, OLD_INSTANCE_TYPE, TEMPLATES, list_cases};
use crate::workload::NodeFault;
use ekspool::api::{diagnostic::Reason, names};

const EVENTS_PER_SEQUENCE: usize = 6;

#[test]
fn a_pool_converges_after_random_events() {
    for seed in sandbox::get_seed_range(12) {
        eprintln!("EKSPOOL_SEED={seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let case = random.choice(list_cases()).unwrap();
        let mut fixture = Fixture::new(case);
        fixture.simulation.random = random.fork();
        fixture.simulation.failure_percent = random.choice([0, 10, 40]).unwrap();
        let (mut template, mut instance_type) = (case.old_template, OLD_INSTANCE_TYPE);
        for _ in 0..EVENTS_PER_SEQUENCE {
            match random.u8(..8) {
                0 | 1 => template = random.choice(TEMPLATES).unwrap(),
                2 | 3 => instance_type = NEW_INSTANCE_TYPE,
                4 | 5 => (template, instance_type) = (case.old_template, OLD_INSTANCE_TYPE),
                _ => fixture.annotate_pool(names::RESTART),
            }
            fixture.simulation.trace.push(format!("spec: {template:?}, {instance_type}"));
            fixture.apply_spec(template, instance_type);
            fixture.simulation.workload.fault = (random.u8(..8) == 0).then_some(NodeFault::NeverReady);
            fixture.simulation.workload.is_budget_exhausted = random.u8(..6) == 0;
            fixture.simulation.workload.has_pinned_pod = random.u8(..8) == 0;
            for _ in 0..random.usize(1..20) {
                fixture.simulation.workload.is_reachable = random.u8(..10) > 0;
                fixture.simulation.writes_until_crash = (random.u8(..4) == 0).then(|| random.u32(1..=3));
                fixture.run_step();
            }
        }

        let simulation = &mut fixture.simulation;
        (simulation.failure_percent, simulation.writes_until_crash) = (0, None);
        (simulation.workload.is_reachable, simulation.workload.fault) = (true, None);
        (simulation.workload.is_budget_exhausted, simulation.workload.has_pinned_pod) = (false, false);
        if random.u8(..4) > 0 {
            fixture.run_until("up to date or stalled with ReplacementFailed", |fixture| {
                let has_failed = fixture.find_stalled_reason() == Some(Reason::ReplacementFailed);
                fixture.find_phase().is_none() && (has_failed || fixture.simulation.is_up_to_date(&fixture.id))
            });
            fixture.annotate_pool(names::RETRY);
            fixture.run_until_up_to_date();
            fixture.check_steady_state(template, instance_type);
        }
        fixture.delete_and_check_no_leaks();
    }
}
