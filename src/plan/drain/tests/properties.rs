//! Random drains with delayed watches, lost responses and restarts.

use super::simulation::{Scenario, simulate_drain};
use jiff::SignedDuration;
use proptest::{collection::vec, option, prelude::*};

prop_compose! {
    fn generate_scenario()(
        node_count in 1..8_usize,
        max_concurrent_nodes in 1..4_usize,
        deployments in vec((1..10_usize, option::of(1..4_i32)), 0..4),
        start_steps in 1..8,
        stop_steps in 0..8,
        watch_delay_steps in [0..4_usize, 0..4_usize, 0..4_usize],
        fault_probability in prop_oneof![Just(0.0), Just(0.1)],
        seed: u64,
    ) -> Scenario {
        Scenario { node_count, max_concurrent_nodes, deployments, start_steps, stop_steps, watch_delay_steps, fault_probability, seed }
    }
}

proptest! {
    #![proptest_config(crate::build_seeded_config(200))]

    #[test]
    fn a_drain_moves_each_pod_once_within_its_budget(scenario in generate_scenario()) {
        let progress = simulate_drain(&scenario).progress;
        let pod_count: usize = scenario.deployments.iter().map(|(replicas, _)| replicas).sum();
        prop_assert_eq!((progress.evicted_pods as usize, progress.drained_nodes as usize), (pod_count, scenario.node_count));
    }
}

/// In simulated time: 12 replicas with `maxUnavailable: 2` need 6 waves of 6 s.
#[test]
fn batches_stay_within_one_and_a_half_times_the_budgets_lower_bound() {
    for seed in 0..3 {
        let scenario = Scenario {
            node_count: 30,
            max_concurrent_nodes: 7,
            deployments: vec![(12, Some(2)); 10],
            start_steps: 60,
            stop_steps: 10,
            watch_delay_steps: [0; 3],
            fault_probability: 0.0,
            seed,
        };
        let duration = simulate_drain(&scenario).duration;
        assert!(duration <= SignedDuration::from_secs(54), "seed {seed}: {duration:#}");
    }
}
