//! Preflight rules and template defaults do not affect a pool whose template an earlier release created.

use crate::simulation::{POOL_NAME, PoolId, Simulation};
use ekspool::{api::status::ConditionType, model::launch_template::Volume};
use serde_json::json;
use std::{collections::BTreeMap, sync::Arc};

/// Creates a pool, replaces the volumes of its template version, and checks that only an edit causes a rollout.
fn roll_out_with_volumes(volumes: &BTreeMap<String, Volume>) -> (Simulation, PoolId) {
    let (mut simulation, pool) = (Simulation::new(0), PoolId::new(0, POOL_NAME));
    let spec = json!({"awsLaunchTemplate": {}});
    simulation.converge_to_spec(&pool, &spec);
    let template_id = simulation.get_nodegroup().template.clone().unwrap().id;
    let version = simulation.aws.edit_template(&template_id).unwrap().versions.get_mut(&1).unwrap();
    Arc::make_mut(version).as_mut().unwrap().volumes.clone_from(volumes);

    assert_eq!(simulation.converge_to_spec(&pool, &spec), [""; 0]);
    let mutations = simulation.converge_to_spec(&pool, &json!({"awsLaunchTemplate": {"sshKeyName": "ops"}}));
    assert_eq!(mutations, ["CreateTemplateVersion", "UpdateNodegroupVersion"]);
    assert_eq!(&simulation.aws.state.find_running_data(simulation.get_nodegroup()).unwrap().volumes, volumes);
    (simulation, pool)
}

/// Regression test for report R64.
#[test]
fn an_unlisted_volume_of_an_existing_template_stays_unlisted() {
    roll_out_with_volumes(&BTreeMap::new());
}

#[test]
fn an_error_that_running_nodes_have_does_not_block_a_rollout() {
    let volume = Volume { size: Some(20), r#type: Some("gp2".into()), iops: Some(100), ..Volume::default() };
    let (simulation, pool) = roll_out_with_volumes(&[("/dev/xvda".to_owned(), volume)].into());
    assert!(simulation.get_pool(&pool).status.find_true_condition(ConditionType::Stalled).is_none());
}
