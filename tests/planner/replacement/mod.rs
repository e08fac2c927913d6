//! Blue/green replacements, their rollbacks, and deletions that drain first.

mod crashes;
mod fixture;
mod sequences;

use crate::{simulation::NODEGROUP_NAME, workload::NodeFault};
use ekspool::api::{
    diagnostic::Reason,
    names,
    replacement::ReplacementPhase::{self, Deleting, Draining, Provisioning, RollingBack, Soaking},
};
use fixture::{Case, Fixture, OLD_INSTANCE_TYPE, Size, Template, list_cases, list_cases_with_nodes};
use serde_json::json;

fn list_cases_with_one_template() -> impl Iterator<Item = Case> {
    list_cases().into_iter().filter(|case| case.old_template == case.new_template)
}

fn start_replacement(case: Case, phase: ReplacementPhase) -> Fixture {
    let mut fixture = Fixture::new(case);
    fixture.apply_new_spec();
    fixture.run_until_phase(phase);
    fixture
}

/// An empty node group passes `Draining` and `Soaking` within one reconcile.
fn list_phases(case: Case) -> &'static [ReplacementPhase] {
    if case.size == Size::Zero { &[Provisioning] } else { &[Provisioning, Draining, Soaking] }
}

#[test]
fn two_replacements_return_to_the_first_name() {
    for case in list_cases() {
        let mut fixture = Fixture::new(case);
        let release = fixture.get_only_nodegroup().release.clone();
        fixture.simulation.aws.catalog.ami_build += 1;
        fixture.apply_new_spec();
        fixture.run_until_up_to_date();
        fixture.check_new_spec();
        fixture.check_replacement_count(1);
        assert_ne!(fixture.get_only_nodegroup().name, NODEGROUP_NAME);
        assert_eq!(fixture.get_only_nodegroup().release, release);

        fixture.apply_old_spec();
        fixture.run_until_up_to_date();
        fixture.check_old_spec();
        fixture.check_replacement_count(1);
        assert_eq!(fixture.get_only_nodegroup().name, NODEGROUP_NAME);
        assert_eq!(fixture.get_only_nodegroup().release, release);
        fixture.delete_and_check_no_leaks();
    }
}

#[test]
fn a_revert_before_the_old_nodegroup_is_deleted_rolls_back() {
    for case in list_cases().into_iter().step_by(2) {
        for phase in list_phases(case) {
            let mut fixture = start_replacement(case, *phase);
            fixture.apply_old_spec();
            fixture.run_until_up_to_date();
            fixture.check_old_spec();
            fixture.check_replacement_count(1);
            assert_eq!(fixture.get_only_nodegroup().name, NODEGROUP_NAME);
        }
    }
}

#[test]
fn a_revert_after_the_old_nodegroup_is_deleted_starts_another_replacement() {
    for case in list_cases_with_one_template() {
        let mut fixture = start_replacement(case, Deleting);
        fixture.run_until("deleting the old node group", |fixture| fixture.operations.contains(&"DeleteNodegroup"));
        fixture.apply_old_spec();
        fixture.run_until_up_to_date();
        fixture.check_old_spec();
        fixture.check_replacement_count(2);
    }
}

#[test]
fn an_edit_to_fewer_nodes_of_another_type_never_scales_the_old_nodegroup_in() {
    for case in list_cases_with_one_template().filter(|case| case.size != Size::Zero) {
        for is_reverted in [false, true] {
            let mut fixture = Fixture::new(case);
            fixture.reduced_size = Some(1);
            fixture.apply_new_spec();
            fixture.run_until_phase(Soaking);
            if is_reverted {
                fixture.reduced_size = None;
                fixture.apply_old_spec();
            }
            fixture.run_until_up_to_date();
            if is_reverted {
                fixture.check_old_spec()
            } else {
                fixture.check_new_spec()
            }
            fixture.check_replacement_count(1);
        }
    }
}

#[test]
fn a_third_spec_rolls_back_first() {
    for case in list_cases_with_nodes().step_by(3) {
        let mut fixture = start_replacement(case, Soaking);
        fixture.apply_spec(case.new_template, "c5.large");
        fixture.run_until_phase(RollingBack);
        fixture.run_until_up_to_date();
        fixture.check_steady_state(case.new_template, "c5.large");
        fixture.check_replacement_count(2);
    }
}

#[test]
fn a_failed_replacement_rolls_back_and_stalls_until_a_retry() {
    // Without a fault of the Nodes, EKS fails to create the node group.
    let faults = [Some(NodeFault::NeverReady), Some(NodeFault::PodsNeverReady), None];
    for (case, fault) in list_cases_with_nodes().step_by(3).zip(faults.into_iter().cycle()) {
        let mut fixture = Fixture::new(case);
        fixture.simulation.workload.fault = fault;
        fixture.simulation.aws.async_failure_count = u32::from(fault.is_none());
        fixture.apply_new_spec();
        fixture.run_until_rolled_back();
        fixture.check_old_spec();
        fixture.check_replacement_count(1);
        assert_eq!(fixture.find_stalled_reason(), Some(Reason::ReplacementFailed));

        fixture.simulation.workload.fault = None;
        fixture.annotate_pool(names::RETRY);
        fixture.run_until_up_to_date();
        fixture.check_new_spec();
        fixture.check_replacement_count(1);
    }
}

#[test]
fn each_restart_replaces_the_nodegroup_once() {
    for case in list_cases_with_one_template() {
        let mut fixture = Fixture::new(case);
        fixture.spec_patch = json!({"rollout": {"replacementPolicy": "Never"}});
        fixture.apply_old_spec();
        for _ in 0..2 {
            fixture.annotate_pool(names::RESTART);
            fixture.run_until_up_to_date();
            fixture.check_old_spec();
            fixture.check_replacement_count(1);
        }
    }
}

#[test]
fn policy_always_replaces_the_nodegroup_instead_of_rolling_it() {
    for case in list_cases_with_one_template() {
        let mut fixture = Fixture::new(case);
        fixture.spec_patch = json!({"rollout": {"replacementPolicy": "Always"}});
        fixture.apply_old_spec();
        fixture.run_until_up_to_date();
        fixture.check_replacement_count(0);

        let edit = match case.old_template {
            Template::None => json!({"amiVersion": "1.33.0-20270001"}),
            Template::UserProvided => json!({"awsLaunchTemplate": {"versionNumber": 2}}),
            Template::Managed => json!({"awsLaunchTemplate": {"rootVolume": {"size": 30}}}),
        };
        json_patch::merge(&mut fixture.spec_patch, &edit);
        fixture.apply_old_spec();
        fixture.run_until_up_to_date();
        fixture.check_steady_state(case.old_template, OLD_INSTANCE_TYPE);
        fixture.check_replacement_count(1);
        let nodegroup = fixture.get_only_nodegroup();
        match &nodegroup.template {
            Some(running) => assert_eq!(running.version, 2),
            None => assert_eq!(nodegroup.release.as_deref(), Some("1.33.0-20270001")),
        }
    }
}

#[test]
fn a_deletion_in_any_phase_drains_and_deletes_both_nodegroups() {
    for case in list_cases().into_iter().step_by(5) {
        for phase in list_phases(case).iter().chain(&[Deleting]) {
            start_replacement(case, *phase).delete_and_check_no_leaks();
        }
        let mut fixture = start_replacement(case, *list_phases(case).last().unwrap());
        fixture.apply_old_spec();
        fixture.run_until_phase(RollingBack);
        fixture.delete_and_check_no_leaks();
    }
}

#[test]
fn a_replacement_waits_while_the_cluster_is_unreachable() {
    for case in list_cases_with_nodes().step_by(5) {
        let mut fixture = Fixture::new(case);
        fixture.apply_new_spec();
        for phase in [Provisioning, Draining, Soaking, Deleting] {
            let previous_phase = fixture.find_phase();
            fixture.simulation.workload.is_reachable = false;
            (0..6).for_each(|_| fixture.run_step());
            assert_eq!(fixture.find_phase(), previous_phase);
            fixture.simulation.workload.is_reachable = true;
            fixture.run_until_phase(phase);
        }
        fixture.run_until_up_to_date();
        fixture.check_new_spec();
        fixture.check_replacement_count(1);
    }
}

#[test]
fn a_deletion_skips_the_drain_of_an_unreachable_cluster_unless_it_is_required() {
    for policy in ["IfReachable", "Required"] {
        let mut fixture = Fixture::new(list_cases()[0]);
        fixture.spec_patch = json!({"drain": {"policy": policy}});
        fixture.apply_old_spec();
        fixture.allows_killed_pods = policy == "IfReachable";
        fixture.simulation.workload.is_reachable = false;
        fixture.simulation.delete_pool(&fixture.id);
        (0..10).for_each(|_| fixture.run_step());
        assert_eq!(fixture.operations.is_empty(), policy == "Required");
        fixture.simulation.workload.is_reachable = true;
        fixture.delete_and_check_no_leaks();
    }
}
