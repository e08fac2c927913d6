//! Random sequences of events and faults. After each sequence the faults stop, and the pool must converge and stop
//! writing. A scenario runs several sequences on one account, so that each starts from the state that others left.

mod deletions;
mod edits;
mod ownership;
mod scenario;
mod stages;

use crate::{aws::Creator, expected::TemplateMode, simulation::Simulation};
use ekspool::model::{Tags, launch_template::LaunchTemplateData};
use scenario::Scenario;

const SEQUENCES_PER_SCENARIO: usize = 10;

type SequenceEvent = fn(&mut Scenario);

/// Each event with its relative frequency.
const EVENTS: &[(usize, SequenceEvent)] = &[
    (15, edits::edit_in_place),
    (18, edits::edit_node_settings),
    (9, edits::publish_update),
    (12, edits::cause_drift),
    (2, edits::pause_pool),
    (2, edits::occupy_template_name),
    (2, edits::toggle_sharing_nodegroup),
    (4, deletions::delete_pool),
    (2, deletions::release_and_recreate_pool),
    (1, deletions::delete_nodegroup_out_of_band),
    (2, ownership::restore_export),
    (1, ownership::copy_pool_under_another_name),
    (2, ownership::duplicate_pool_in_other_cluster),
    (1, ownership::move_pool_to_other_cluster),
];

#[test]
fn pools_without_a_template() {
    run_scenarios(40, |_| TemplateMode::None);
}

#[test]
fn pools_on_a_user_provided_template() {
    run_scenarios(32, |simulation| {
        let data = LaunchTemplateData::default();
        let id = simulation.aws.create_template("external", &data, &Tags::new(), Creator::External).unwrap().id;
        for _ in 0..2 {
            simulation.aws.edit_template(&id).unwrap().add_version(data.clone());
        }
        TemplateMode::Byo(id)
    });
}

#[test]
fn pools_on_a_managed_template() {
    run_scenarios(24, |_| TemplateMode::ManagedWithEksImage);
}

#[test]
fn pools_on_a_looked_up_image() {
    run_scenarios(16, |_| TemplateMode::ManagedWithImageLookup);
}

fn run_scenarios(count: u64, prepare_template: impl Fn(&mut Simulation) -> TemplateMode) {
    let events: Vec<_> = EVENTS.iter().flat_map(|(weight, event)| std::iter::repeat_n(*event, *weight)).collect();
    for seed in sandbox::get_seed_range(count) {
        let mut scenario = Scenario::new(seed, &prepare_template);
        for _ in 0..SEQUENCES_PER_SCENARIO {
            scenario.enable_faults();
            for _ in 0..scenario.choose(&[1, 2, 3, 5]) {
                scenario.choose(&events)(&mut scenario);
                scenario.run_reconciles();
            }
            scenario.converge();
        }
    }
}
