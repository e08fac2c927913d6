//! Events that delete the pool or its node group.

use super::scenario::Scenario;
use crate::{kubernetes::NAMESPACE, simulation::NODEGROUP_NAME};
use ekspool::{
    api::{event::Transition, kind::Kind},
    model::nodegroup::Nodegroup,
};
use serde_json::json;

#[derive(Clone, Copy, Debug)]
enum ReleaseTrigger {
    RetainPolicy,
    DeletionProtection,
    CrdDeletion(Kind),
    NamespaceDeletion,
}

pub fn delete_pool(scenario: &mut Scenario) {
    if scenario.simulation.get_pool(&scenario.owner).meta.has_finalizer() {
        scenario.log("delete the pool");
        scenario.permissions.may_delete = true;
        scenario.simulation.delete_pool(&scenario.owner);
        scenario.reconcile();
    }
}

/// The deletion keeps the node group, and the new pool adopts it without a rollout.
pub fn release_and_recreate_pool(scenario: &mut Scenario) {
    use ReleaseTrigger::{CrdDeletion, DeletionProtection, NamespaceDeletion, RetainPolicy};
    scenario.converge();
    let mut triggers = vec![RetainPolicy, DeletionProtection, CrdDeletion(Kind::Pool)];
    match scenario.expected.has_machine_pool {
        true => triggers.extend([CrdDeletion(Kind::MachinePool), CrdDeletion(Kind::Cluster)]),
        false => triggers.push(NamespaceDeletion),
    }
    let trigger = scenario.choose(&triggers);
    scenario.log(format!("delete the pool with {trigger:?}"));
    let (owner, now) = (scenario.owner.clone(), scenario.simulation.aws.now);
    let cluster = scenario.simulation.edit_cluster(&owner);
    let (spec_patch, container, expected_cause) = match trigger {
        RetainPolicy => (json!({"deletionPolicy": "Retain"}), None, "deletionPolicy is Retain"),
        DeletionProtection => (json!({"deletionProtection": true}), None, "deletionProtection is true"),
        CrdDeletion(kind) => (json!({}), Some(Kind::CustomResourceDefinition.key("", &kind.crd_name())), "CRD"),
        NamespaceDeletion => (json!({}), Some(Kind::Namespace.key("", NAMESPACE)), "is terminating"),
    };
    cluster.merge_patch(&owner.key, &json!({"spec": spec_patch}));
    for key in container.iter().chain([&owner.key]) {
        cluster.delete(key, now);
    }
    reconcile_until_released(scenario, expected_cause);
    if let Some(key) = container {
        scenario.simulation.edit_cluster(&owner).create_with_finalizer(&key);
    }
    scenario.apply_manifests();
}

/// Call after deleting the owner. `expected_cause` is part of the message of the `Retained` Event.
pub fn reconcile_until_released(scenario: &mut Scenario, expected_cause: &str) {
    scenario.simulation.events.clear();
    let crash_count = scenario.simulation.crash_count;
    scenario.reconcile_until_deleted(&scenario.owner.clone());
    assert!(scenario.simulation.get_nodegroup().state.is_in_service());
    let events = check_event_count(scenario, Transition::Retained, crash_count);
    assert!(events.iter().all(|message| message.contains(expected_cause)), "{expected_cause:?} is not in {events:?}");
}

/// The node group returns with its last size, template version and AMI release.
pub fn delete_nodegroup_out_of_band(scenario: &mut Scenario) {
    scenario.converge();
    scenario.log("delete the node group out of band");
    let (before, crash_count) = (scenario.simulation.get_nodegroup().clone(), scenario.simulation.crash_count);
    scenario.simulation.events.clear();
    scenario.enable_faults();
    scenario.simulation.delete_nodegroup_out_of_band(NODEGROUP_NAME);
    scenario.run_reconciles();
    scenario.converge();
    let after = scenario.simulation.get_nodegroup();
    let summarize =
        |nodegroup: &Nodegroup| (nodegroup.settings.sizes, nodegroup.template.clone(), nodegroup.release.clone());
    assert_ne!(after.arn, before.arn);
    assert_eq!(summarize(after), summarize(&before), "the recreated node group differs from the deleted one");
    check_event_count(scenario, Transition::DeletedOutside, crash_count);
}

/// Expects one Event, which only a crash may lose. Returns the messages.
fn check_event_count(scenario: &Scenario, transition: Transition, earlier_crash_count: u32) -> Vec<&str> {
    let events = scenario.simulation.list_events(transition);
    let has_crashed = scenario.simulation.crash_count > earlier_crash_count;
    assert!(events.len() == 1 || (events.is_empty() && has_crashed), "expected one {transition} Event, got {events:?}");
    events.into_iter().map(|event| event.message.as_str()).collect()
}
