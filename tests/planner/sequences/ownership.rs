//! Events that create a second object for the node group: restores, copies, and another management cluster.

use super::{
    deletions::reconcile_until_released,
    edits,
    scenario::{Export, Scenario},
};
use crate::{aws::catalog::CLUSTER_NAME, kubernetes::StaleOwners, simulation::PoolId};
use ekspool::api::{diagnostic::Reason, kind::Kind, names, status::ConditionType};

/// How the first attempt at a restore ends.
#[derive(Clone, Copy, Debug, PartialEq)]
enum RestoreOutcome {
    Succeeds,
    /// The user deletes the restored pool before it is reconciled.
    DeletedAtOnce,
    /// The garbage collector deletes the pool for the UID of its MachinePool.
    StalePoolOwner,
    /// The garbage collector deletes the MachinePool for the UID of its Cluster, and then the pool.
    StaleMachinePoolOwner,
}

/// The objects are lost, an earlier export is applied, and then the current manifests. No node is replaced, unless the
/// export names or follows something newer than what runs.
pub fn restore_export(scenario: &mut Scenario) {
    use RestoreOutcome::{DeletedAtOnce, StaleMachinePoolOwner, StalePoolOwner, Succeeds};
    scenario.converge();
    let export_index = scenario.simulation.random.usize(..scenario.exports.len());
    let export = scenario.exports[export_index].clone();
    let current = std::mem::replace(&mut scenario.expected, export.expected.clone());
    let (owner, rollout_count) = (scenario.owner.clone(), scenario.rollout_count);
    let arn = scenario.simulation.get_nodegroup().arn.clone();
    scenario.is_restored = true;
    let outcome = match current.has_machine_pool {
        true => scenario.choose(&[Succeeds, DeletedAtOnce, StalePoolOwner, StaleMachinePoolOwner]),
        false => scenario.choose(&[Succeeds, Succeeds, DeletedAtOnce]),
    };
    scenario.log(format!("restore export {export_index} with outcome {outcome:?}: {:?}", export.expected));
    if outcome != Succeeds {
        fail_restore(scenario, &export, outcome);
    }
    apply_export(scenario, &export, StaleOwners::RemovedByAdmission);
    if current.has_machine_pool {
        scenario.run_reconciles();
        scenario.simulation.edit_cluster(&owner).set_owner(&owner.key, &owner.machine_pool_key());
    }
    scenario.run_reconciles();
    scenario.converge();
    assert_eq!(scenario.simulation.get_nodegroup().arn, arn);

    scenario.log(format!("apply the current manifests: {current:?}"));
    (scenario.expected, scenario.is_restored) = (current, false);
    if scenario.rollout_count > rollout_count {
        scenario.permissions.allow_rollout();
    }
    scenario.apply_manifests();
}

/// Creates the pool and its parents with new UIDs.
fn apply_export(scenario: &mut Scenario, export: &Export, stale_owners: StaleOwners) {
    let (simulation, owner) = (&mut scenario.simulation, &scenario.owner);
    if export.expected.requests_newer_nodes(&simulation.aws.state, simulation.aws.catalog) {
        scenario.permissions.allow_rollout();
    }
    simulation.edit_cluster(owner).install_shared_objects();
    if export.expected.has_machine_pool {
        simulation.edit_cluster(owner).remove(&owner.machine_pool_key());
        export.expected.apply_machine_pool(simulation, owner);
    }
    simulation.edit_cluster(owner).create_pool(&owner.key, export.manifest.clone(), stale_owners);
}

fn fail_restore(scenario: &mut Scenario, export: &Export, outcome: RestoreOutcome) {
    let owner = scenario.owner.clone();
    apply_export(scenario, export, StaleOwners::Kept);
    if outcome == RestoreOutcome::StaleMachinePoolOwner {
        let cluster = scenario.simulation.edit_cluster(&owner);
        let cluster_key = owner.key.sibling(Kind::Cluster, CLUSTER_NAME);
        cluster.set_owner(&owner.key, &owner.machine_pool_key());
        cluster.create(&cluster_key, cluster.find_json(&cluster_key).unwrap().clone());
    }
    if outcome == RestoreOutcome::DeletedAtOnce {
        scenario.simulation.delete_pool(&owner);
    } else {
        scenario.run_reconciles();
        scenario.log("collect garbage");
        scenario.simulation.clusters[owner.cluster_index].collect_garbage(scenario.simulation.aws.now);
    }
    reconcile_until_released(scenario, "is a copy");
}

/// The copy carries the original's binding and finalizer, and names the same node group.
pub fn copy_pool_under_another_name(scenario: &mut Scenario) {
    scenario.converge();
    scenario.log("copy the pool under another name");
    let copy = PoolId::new(scenario.owner.cluster_index, "web-copy");
    create_copy(scenario, &copy);
    scenario.non_owner = Some(copy);
    edit_owner(scenario);
    delete_non_owner(scenario);
}

fn create_copy(scenario: &mut Scenario, copy: &PoolId) {
    let manifest = scenario.simulation.export_pool(&scenario.owner);
    scenario.simulation.edit_cluster(copy).create_pool(&copy.key, manifest, StaleOwners::RemovedByAdmission);
    scenario.expected.apply_manifests(&mut scenario.simulation, copy);
}

/// The other management cluster gets a pool with the same namespace and name and another spec, which may take over.
pub fn duplicate_pool_in_other_cluster(scenario: &mut Scenario) {
    scenario.converge();
    let duplicate = scenario.owner.to_other_cluster();
    let (is_copy, takes_over) = (scenario.simulation.random.bool(), scenario.simulation.random.bool());
    let mut duplicate_expected = edits::draw_in_place_edit(scenario);
    if is_copy {
        create_copy(scenario, &duplicate);
    }
    // A copy that takes over is a restore, which applies no older node settings.
    if !(is_copy && takes_over) {
        edits::randomize_node_setting(scenario, &mut duplicate_expected);
    }
    scenario.log(format!("duplicate the pool; is_copy: {is_copy}, {duplicate_expected:?}"));
    duplicate_expected.apply_manifests(&mut scenario.simulation, &duplicate);
    scenario.non_owner = Some(duplicate.clone());
    if takes_over {
        scenario.converge();
    } else {
        edit_owner(scenario);
    }
    let previous_cluster = check_not_owned(scenario, &duplicate);
    if takes_over {
        scenario.log("take the node group over");
        scenario.simulation.edit_cluster(&duplicate).annotate(
            &duplicate.key,
            names::TAKE_OVER_FROM,
            Some(&previous_cluster),
        );
        scenario.permissions.may_take_over = true;
        if duplicate_expected.nodes != scenario.expected.nodes {
            scenario.permissions.allow_rollout();
        }
        let previous_owner = std::mem::replace(&mut scenario.owner, duplicate);
        (scenario.non_owner, scenario.expected) = (Some(previous_owner.clone()), duplicate_expected);
        scenario.run_reconciles();
        scenario.converge();
        check_not_owned(scenario, &previous_owner);
    }
    delete_non_owner(scenario);
}

/// As `clusterctl move`, which needs no takeover command.
pub fn move_pool_to_other_cluster(scenario: &mut Scenario) {
    if !scenario.expected.has_machine_pool {
        return;
    }
    scenario.converge();
    scenario.log("move the pool");
    let (source, target) = (scenario.owner.clone(), scenario.owner.to_other_cluster());
    for cluster in &mut scenario.simulation.clusters {
        cluster.set_cluster_paused(true);
    }
    scenario.run_reconciles();
    create_copy(scenario, &target);
    scenario.simulation.edit_cluster(&source).remove(&source.key);
    scenario.owner = target;
    scenario.run_reconciles();
    for cluster in &mut scenario.simulation.clusters {
        cluster.set_cluster_paused(false);
    }
    scenario.permissions.may_take_over = true;
    scenario.run_reconciles();
    scenario.converge();
}

fn edit_owner(scenario: &mut Scenario) {
    for edit in [edits::edit_in_place, edits::edit_node_settings] {
        edit(scenario);
        scenario.run_reconciles();
    }
    scenario.converge();
}

/// Returns the management cluster that the status of `non_owner` names as the owner.
fn check_not_owned(scenario: &Scenario, non_owner: &PoolId) -> String {
    let pool = scenario.simulation.get_pool(non_owner);
    let reason = pool.status.find_true_condition(ConditionType::Stalled).and_then(|stalled| stalled.parse_reason());
    let owner_uid = &scenario.simulation.clusters[scenario.owner.cluster_index].uid;
    assert_eq!(reason, Some(Reason::NodegroupNotOwned));
    assert_eq!(pool.status.foreign_management_cluster.as_ref(), Some(owner_uid));
    owner_uid.clone()
}

fn delete_non_owner(scenario: &mut Scenario) {
    scenario.log("delete the pool that does not own the node group");
    let non_owner = scenario.non_owner.clone().unwrap();
    scenario.simulation.delete_pool(&non_owner);
    scenario.reconcile_until_deleted(&non_owner);
    scenario.simulation.edit_cluster(&non_owner).remove(&non_owner.machine_pool_key());
    scenario.non_owner = None;
}
