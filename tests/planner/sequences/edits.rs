//! Events that edit the pool or change AWS out of band.

use super::scenario::{MANAGED_TEMPLATE_NAME, Scenario};
use crate::{
    aws::{Creator, StoredNodegroup},
    expected::{ByoVersion, ExpectedPool, TemplateMode},
    invariants::EXTERNAL_TAG,
    simulation::{NODEGROUP_NAME, OPERATION_TIMEOUT_SECONDS},
};
use ekspool::{
    api::names,
    model::{
        Tags,
        launch_template::LaunchTemplateData,
        nodegroup::{Nodegroup, NodegroupState},
    },
};

const SHARING_NODEGROUP_NAME: &str = "batch";

pub fn edit_in_place(scenario: &mut Scenario) {
    scenario.expected = draw_in_place_edit(scenario);
    scenario.log(format!("edit {:?}", scenario.expected));
    scenario.apply_manifests();
}

pub fn draw_in_place_edit(scenario: &mut Scenario) -> ExpectedPool {
    let mut edited = scenario.expected.clone();
    let key = scenario.choose(&["a", "b"]);
    let value = scenario.choose(&[None, Some("1"), Some("2")]).map(String::from);
    let edit_map = |map: &mut Tags| match value.clone() {
        Some(value) => map.insert(key.into(), value),
        None => map.remove(key),
    };
    match scenario.simulation.random.u8(..7) {
        0 => {
            (edited.min_size, edited.max_size) = (scenario.choose(&[0, 1, 2]), scenario.choose(&[3, 5, 9]));
            let size = scenario.simulation.random.i32(edited.min_size..=edited.max_size);
            edited.desired_size = scenario.choose(&[Some(size), None]);
        }
        1 => drop(edit_map(&mut edited.labels)),
        2 => drop(edit_map(&mut edited.tags)),
        3 => edited.taint_value = value,
        4 => edited.hold = !edited.hold,
        5 => edited.has_additional_policy = !edited.has_additional_policy,
        // Only the spelling changes.
        _ => {}
    }
    edited
}

pub fn edit_node_settings(scenario: &mut Scenario) {
    let mut edited = scenario.expected.clone();
    if scenario.simulation.random.u8(..8) == 0 {
        edited.nodes.kubernetes.0 += 1;
        scenario.simulation.aws.catalog.kubernetes = edited.nodes.kubernetes;
    } else {
        randomize_node_setting(scenario, &mut edited);
    }
    if edited.nodes != scenario.expected.nodes {
        scenario.permissions.allow_rollout();
    }
    scenario.log(format!("edit {:?}", edited.nodes));
    scenario.expected = edited;
    scenario.apply_manifests();
}

pub fn randomize_node_setting(scenario: &mut Scenario, pool: &mut ExpectedPool) {
    let nodes = &mut pool.nodes;
    match (scenario.simulation.random.u8(..7), &pool.template_mode) {
        (0, _) => nodes.follows_amis = !nodes.follows_amis,
        (1, _) | (_, TemplateMode::None) => nodes.pinned_ami_build = scenario.choose(&[None, Some(1), Some(2)]),
        (_, TemplateMode::Byo(_)) => {
            let pinned = ByoVersion::Pinned(scenario.choose(&[1, 2, 3]));
            nodes.byo_version = scenario.choose(&[pinned, pinned, ByoVersion::Latest, ByoVersion::Unset]);
        }
        _ => nodes.disk_size = scenario.choose(&[20, 30, 40]),
    }
}

pub fn publish_update(scenario: &mut Scenario) {
    let is_followed = match scenario.expected.template_mode.clone() {
        TemplateMode::Byo(id) if scenario.simulation.random.bool() => {
            scenario.log("publish a template version");
            let template = scenario.simulation.aws.edit_template(&id).unwrap();
            template.description.default_version = template.add_version(LaunchTemplateData::default());
            scenario.expected.nodes.byo_version == ByoVersion::Latest
        }
        _ => {
            scenario.log("publish an AMI");
            scenario.simulation.aws.catalog.ami_build += 1;
            scenario.expected.nodes.follows_amis
        }
    };
    if is_followed {
        scenario.permissions.allow_rollout();
    }
}

pub fn cause_drift(scenario: &mut Scenario) {
    let simulation = &mut scenario.simulation;
    let (choice, size) = (simulation.random.u8(..9), simulation.random.i32(0..=9));
    let Some(StoredNodegroup { description: nodegroup, auto_scaling_tags, .. }) =
        simulation.aws.edit_state().nodegroups.get_mut(NODEGROUP_NAME)
    else {
        return;
    };
    if nodegroup.state != NodegroupState::Active {
        return;
    }
    let sizes = &mut nodegroup.settings.sizes;
    match choice {
        0..3 => sizes.desired = size.clamp(sizes.min, sizes.max),
        3 => drop(nodegroup.settings.labels.insert("a".into(), "out-of-band".into())),
        4 => nodegroup.settings.taints.clear(),
        5 => auto_scaling_tags.clear(),
        6 => drop(nodegroup.tags.remove("a")),
        7 => {
            for tags in [&mut nodegroup.tags, auto_scaling_tags] {
                tags.insert(EXTERNAL_TAG.into(), "1".into());
            }
        }
        _ => simulation.delete_nodegroup_out_of_band(NODEGROUP_NAME),
    }
    scenario.disruption_count += 1;
    scenario.log(format!("out-of-band change {choice}"));
}

/// A paused pool mutates nothing, and frees its rollout slot once EKS has finished.
pub fn pause_pool(scenario: &mut Scenario) {
    let owner = scenario.owner.clone();
    let has_machine_pool = scenario.expected.has_machine_pool;
    let set_paused = |scenario: &mut Scenario, is_paused: bool| {
        scenario.log(format!("set paused to {is_paused}"));
        let cluster = scenario.simulation.edit_cluster(&owner);
        match has_machine_pool {
            true => cluster.set_cluster_paused(is_paused),
            false => cluster.annotate(&owner.key, names::PAUSED, is_paused.then_some("true")),
        }
    };
    set_paused(scenario, true);
    let simulation = &mut scenario.simulation;
    let failure_percent = simulation.failure_percent;
    for percent in [failure_percent, 0] {
        simulation.failure_percent = percent;
        simulation.reconcile(&owner);
        simulation.aws.advance_clock(OPERATION_TIMEOUT_SECONDS);
    }
    simulation.failure_percent = failure_percent;
    assert_eq!(simulation.drain_mutation_names(), [""; 0], "a paused pool mutated AWS");
    assert!(simulation.get_pool(&owner).status.running_rollout().is_none(), "a paused pool keeps its rollout slot");
    set_paused(scenario, false);
}

pub fn occupy_template_name(scenario: &mut Scenario) {
    let (data, tags) = (LaunchTemplateData::default(), Tags::new());
    if scenario.simulation.aws.create_template(MANAGED_TEMPLATE_NAME, &data, &tags, Creator::External).is_ok() {
        scenario.log("create an external template with the managed template's name");
    }
}

/// Creates or removes an external node group with the same role and template version as the pool's.
pub fn toggle_sharing_nodegroup(scenario: &mut Scenario) {
    let aws = &mut scenario.simulation.aws;
    let nodegroups = &mut aws.edit_state().nodegroups;
    let was_removed = nodegroups.remove(SHARING_NODEGROUP_NAME).is_some();
    if !was_removed && let Some(original) = nodegroups.get(NODEGROUP_NAME) {
        let description = Nodegroup {
            name: SHARING_NODEGROUP_NAME.into(),
            arn: format!("arn:{SHARING_NODEGROUP_NAME}"),
            state: NodegroupState::Active,
            tags: Tags::new(),
            auto_scaling_groups: vec![format!("eks-{SHARING_NODEGROUP_NAME}")],
            ..original.description.clone()
        };
        let stored = StoredNodegroup {
            description,
            auto_scaling_tags: Tags::new(),
            updates: Vec::new(),
            creator: Creator::External,
        };
        nodegroups.insert(SHARING_NODEGROUP_NAME.into(), stored);
    }
    // The operator cannot protect a node group that no read returns yet.
    aws.advance_clock(aws.read_lag.as_secs());
    scenario.log(format!("toggle node group {SHARING_NODEGROUP_NAME}; it existed: {was_removed}"));
}
