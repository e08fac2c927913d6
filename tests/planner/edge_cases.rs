//! Sequences that are too rare to occur at random.

use crate::{
    invariants,
    kubernetes::StaleOwners,
    simulation::{NODEGROUP_NAME, OPERATION_TIMEOUT_SECONDS, POOL_NAME, PoolId, Simulation},
};
use ekspool::{
    api::{diagnostic::Reason, names, status::ConditionType},
    plan::PlannedRequeue,
};
use jiff::SignedDuration;
use serde_json::{Value, json};

fn create_running_pool(spec: &Value) -> (Simulation, PoolId) {
    let (mut simulation, pool) = (Simulation::new(0), PoolId::new(0, POOL_NAME));
    simulation.converge_to_spec(&pool, spec);
    (simulation, pool)
}

fn delete_and_check_no_leaks(simulation: &mut Simulation, pool: &PoolId) {
    simulation.delete_pool(pool);
    for _ in 0..10 {
        simulation.reconcile(pool);
        simulation.aws.advance_clock(OPERATION_TIMEOUT_SECONDS);
    }
    assert!(simulation.find_pool(pool).is_none());
    invariants::check_no_leaks(&simulation.aws.state, &mut Vec::new());
}

fn find_stalled_reason(simulation: &Simulation, pool: &PoolId) -> Option<Reason> {
    simulation.get_pool(pool).status.find_true_condition(ConditionType::Stalled)?.parse_reason()
}

#[test]
fn a_recreated_nodegroup_that_is_not_yet_visible_is_deleted_with_its_pool() {
    let (mut simulation, pool) = create_running_pool(&json!({}));
    simulation.aws.read_lag = SignedDuration::from_secs(20);
    simulation.delete_nodegroup_out_of_band(NODEGROUP_NAME);
    simulation.aws.advance_clock(OPERATION_TIMEOUT_SECONDS);
    while simulation.aws.state.nodegroups.is_empty() {
        simulation.writes_until_crash = Some(1);
        simulation.reconcile(&pool);
    }
    delete_and_check_no_leaks(&mut simulation, &pool);
}

#[test]
fn a_role_that_is_not_yet_visible_is_deleted_with_its_pool() {
    let (mut simulation, pool) = (Simulation::new(0), PoolId::new(0, POOL_NAME));
    (simulation.policy.create_roles, simulation.aws.read_lag) = (true, SignedDuration::from_secs(20));
    simulation.apply_standalone_pool(&pool, &json!({}));
    simulation.writes_until_crash = Some(2);
    simulation.reconcile(&pool);
    assert_eq!(simulation.drain_mutation_names(), ["CreateRole"]);
    delete_and_check_no_leaks(&mut simulation, &pool);
}

#[test]
fn the_deletion_backoff_is_short_however_long_the_pool_was_outdated() {
    let (mut simulation, pool) = create_running_pool(&json!({}));
    simulation.apply_standalone_pool(&pool, &json!({"amiVersion": "1.33.0-20270001", "rollout": {"hold": true}}));
    simulation.reconcile(&pool);
    simulation.aws.advance_clock(30 * 24 * 3600);
    simulation.aws.async_failure_count = 1;
    delete_and_check_no_leaks(&mut simulation, &pool);
}

#[test]
fn a_bound_pool_adopts_a_nodegroup_whichever_read_fails() {
    let spec = json!({"awsLaunchTemplate": {}, "adopt": true});
    let (earlier, pool) = create_running_pool(&spec);
    let mut orphaned = earlier.aws.state.clone();
    let nodegroup_tags = orphaned.nodegroups.values_mut().map(|stored| &mut stored.description.tags);
    for tags in nodegroup_tags.chain(orphaned.templates.values_mut().map(|stored| &mut stored.description.tags)) {
        tags.insert(names::OWNER_TAG.into(), "default/deleted".into());
    }
    for seed in sandbox::get_seed_range(20) {
        let mut simulation = Simulation::new(seed);
        simulation.apply_standalone_pool(&pool, &spec);
        simulation.writes_until_crash = Some(1);
        simulation.reconcile(&pool);
        (simulation.aws.state, simulation.failure_percent) = (orphaned.clone(), 100);
        simulation.reconcile(&pool);
        simulation.failure_percent = 0;
        assert_eq!(simulation.converge_to_spec(&pool, &spec), ["TagNodegroup", "TagTemplate"]);
    }
}

#[test]
fn a_tag_that_is_removed_from_the_spec_before_it_is_visible_is_removed_from_aws() {
    let (mut simulation, pool) = create_running_pool(&json!({}));
    simulation.aws.read_lag = SignedDuration::from_secs(20);
    for spec in [json!({"additionalTags": {"temporary": "1"}}), json!({})] {
        simulation.apply_standalone_pool(&pool, &spec);
        simulation.reconcile(&pool);
    }
    assert!(simulation.get_nodegroup().tags.contains_key("temporary"));
    simulation.aws.advance_clock(OPERATION_TIMEOUT_SECONDS);
    simulation.converge_to_spec(&pool, &json!({}));
    assert!(!simulation.get_nodegroup().tags.contains_key("temporary"));
}

#[test]
fn a_held_pool_frees_the_slot_of_a_rollout_that_never_reached_eks() {
    let (mut simulation, pool) = create_running_pool(&json!({}));
    simulation.apply_standalone_pool(&pool, &json!({"amiVersion": "1.33.0-20270001"}));
    simulation.reconcile(&pool);
    simulation.aws.advance_clock(20);
    // The first write records the attempt in status.
    simulation.writes_until_crash = Some(1);
    simulation.reconcile(&pool);
    simulation.apply_standalone_pool(&pool, &json!({"amiVersion": "1.33.0-20270001", "rollout": {"hold": true}}));
    let requeue = simulation.reconcile(&pool);
    assert!(simulation.get_pool(&pool).status.running_rollout().is_some());

    let Some(PlannedRequeue::Progress(delay)) = requeue else { panic!("expected a timed requeue, got {requeue:?}") };
    simulation.aws.advance_clock(delay.as_secs());
    simulation.reconcile(&pool);
    assert!(simulation.get_pool(&pool).status.running_rollout().is_none() && simulation.aws.mutation_log.is_empty());
}

#[test]
fn restoring_an_export_whose_template_was_deleted_and_recreated_starts_no_rollout() {
    let build_spec = |disk_size: i32| json!({"awsLaunchTemplate": {"rootVolume": {"size": disk_size}}});
    let (mut simulation, pool) = create_running_pool(&build_spec(20));
    let export = simulation.export_pool(&pool);
    delete_and_check_no_leaks(&mut simulation, &pool);
    simulation.converge_to_spec(&pool, &build_spec(30));
    simulation.edit_cluster(&pool).create_pool(&pool.key, export, StaleOwners::RemovedByAdmission);
    assert_eq!(simulation.converge_to_spec(&pool, &build_spec(20)), [""; 0]);
    assert!(simulation.get_pool(&pool).status.find_true_condition(ConditionType::Unapplied).is_some());
}

#[test]
fn an_unapplied_ami_version_does_not_block_a_rollout() {
    let build_spec = |kubernetes: &str, disk_size: i32| {
        let template = json!({"rootVolume": {"size": disk_size}});
        json!({"version": kubernetes, "amiVersion": format!("{kubernetes}.0-20270001"), "awsLaunchTemplate": template})
    };
    let (mut simulation, pool) = create_running_pool(&build_spec("1.33", 20));
    let export = simulation.export_pool(&pool);
    simulation.aws.catalog.kubernetes.0 += 1;
    simulation.converge_to_spec(&pool, &build_spec("1.34", 20));
    simulation.edit_cluster(&pool).create_pool(&pool.key, export, StaleOwners::RemovedByAdmission);
    assert_eq!(simulation.converge_to_spec(&pool, &build_spec("1.33", 20)), [""; 0]);
    let mutations = simulation.converge_to_spec(&pool, &build_spec("1.33", 30));
    assert_eq!(mutations, ["CreateTemplateVersion", "UpdateNodegroupVersion"]);
    assert_eq!(simulation.get_nodegroup().release.as_deref(), Some("1.34.0-20270001"));
}

#[test]
fn a_takeover_is_not_repeated_after_the_previous_owner_takes_the_nodegroup_back() {
    let spec = json!({"awsLaunchTemplate": {}});
    let (mut simulation, first) = create_running_pool(&spec);
    let second = first.to_other_cluster();
    simulation.apply_standalone_pool(&second, &spec);
    for (new_owner, previous_owner) in [(&second, &first), (&first, &second)] {
        let previous_uid = simulation.clusters[previous_owner.cluster_index].uid.clone();
        simulation.edit_cluster(new_owner).annotate(&new_owner.key, names::TAKE_OVER_FROM, Some(&previous_uid));
        assert_eq!(simulation.converge_to_spec(new_owner, &spec), ["TagNodegroup", "TagTemplate"]);
        simulation.reconcile(previous_owner);
        assert_eq!(find_stalled_reason(&simulation, previous_owner), Some(Reason::NodegroupNotOwned));
        assert!(simulation.aws.mutation_log.is_empty());
    }
}

#[test]
fn of_two_management_clusters_that_create_a_pool_at_once_one_owns_it() {
    for seed in sandbox::get_seed_range(20) {
        let mut simulation = Simulation::new(seed);
        simulation.aws.read_lag = SignedDuration::from_secs(simulation.random.i64(0..=25));
        let pools = [0, 1].map(|cluster_index| PoolId::new(cluster_index, POOL_NAME));
        for (pool, disk_size) in pools.iter().zip([20, 30]) {
            simulation.apply_standalone_pool(pool, &json!({"awsLaunchTemplate": {"rootVolume": {"size": disk_size}}}));
        }
        for _ in 0..8 {
            simulation.writes_until_crash = Some(simulation.random.u32(1..=3));
            let index = simulation.random.usize(..2);
            simulation.reconcile(&pools[index]);
        }
        simulation.writes_until_crash = None;
        for pool in pools.iter().cycle().take(6) {
            simulation.aws.advance_clock(OPERATION_TIMEOUT_SECONDS);
            simulation.reconcile(pool);
        }
        assert_eq!(simulation.drain_mutation_names(), ["CreateTemplate", "CreateNodegroup"], "seed {seed}");

        let owner = pools.iter().find(|pool| simulation.is_up_to_date(pool)).unwrap();
        let non_owner = owner.to_other_cluster();
        assert_eq!(find_stalled_reason(&simulation, &non_owner), Some(Reason::NodegroupNotOwned), "seed {seed}");
        simulation.delete_pool(&non_owner);
        simulation.reconcile(&non_owner);
        assert!(simulation.find_pool(&non_owner).is_none() && simulation.aws.mutation_log.is_empty(), "seed {seed}");
        delete_and_check_no_leaks(&mut simulation, owner);
    }
}
