//! Which edits of a managed template replace the nodes, and which must not.

use crate::{
    aws::catalog::format_image_id,
    simulation::{POOL_NAME, PoolId, Simulation},
};
use ekspool::api::version::KubernetesVersion;
use serde_json::{Value, json};

/// The path of each spec field that is part of the template, with two values.
fn list_fields() -> Vec<(&'static str, [Value; 2])> {
    let build_references = |ids: &[&str]| Value::from_iter(ids.iter().map(|id| json!({"id": id})));
    let build_volumes =
        |size| json!([{"deviceName": "/dev/sdb", "size": size}, {"deviceName": "/dev/sdc", "size": 10}]);
    vec![
        (
            "ami/id",
            [json!(format_image_id(KubernetesVersion(33), 1)), json!(format_image_id(KubernetesVersion(33), 2))],
        ),
        ("instanceType", [json!("m5.large"), json!("m6i.large")]),
        ("sshKeyName", [Value::Null, json!("admin")]),
        ("rootVolume/size", [json!(20), json!(50)]),
        ("rootVolume/type", [json!("gp3"), json!("io2")]),
        ("rootVolume/iops", [json!(3000), json!(4000)]),
        ("rootVolume/encrypted", [Value::Null, json!(false)]),
        ("nonRootVolumes", [build_volumes(10), build_volumes(30)]),
        ("additionalSecurityGroups", [Value::Null, build_references(&["sg-0000000a", "sg-0000000b"])]),
        ("capacityReservationId", [Value::Null, json!("cr-0123456789abcdef0")]),
        ("instanceMetadataOptions/httpTokens", [Value::Null, json!("optional")]),
        ("instanceMetadataOptions/httpPutResponseHopLimit", [Value::Null, json!(1)]),
        ("instanceMetadataOptions/httpProtocolIpv6", [Value::Null, json!("enabled")]),
        ("enclaveOptions/enabled", [Value::Null, json!(true)]),
        ("privateDnsName/hostnameType", [Value::Null, json!("resource-name")]),
        ("privateDnsName/enableResourceNameDnsARecord", [Value::Null, json!(true)]),
        ("placement", [Value::Null, json!({"groupName": "training"})]),
        ("networkInterfaces", [Value::Null, json!([{"interfaceType": "efa"}])]),
        ("userData/script", [Value::Null, json!("#!/bin/bash\necho hello\n")]),
        ("userData/nodeConfig", [Value::Null, json!({"kubelet": {"config": {"maxPods": 58}}})]),
    ]
}

/// Values that are equivalent to omitting their field.
fn list_explicit_defaults() -> Vec<(&'static str, Value)> {
    vec![
        ("sshKeyName", json!("")),
        ("imageLookupOrg", json!("")),
        ("rootVolume/encrypted", json!(true)),
        ("rootVolume/encryptionKey", json!("")),
        ("additionalSecurityGroups", json!([])),
        ("capacityReservationId", json!("")),
        ("capacityReservationPreference", json!("")),
        ("marketType", json!("OnDemand")),
        ("instanceMetadataOptions/httpEndpoint", json!("enabled")),
        ("instanceMetadataOptions/httpTokens", json!("required")),
        ("instanceMetadataOptions/httpPutResponseHopLimit", json!(2)),
        ("instanceMetadataOptions/instanceMetadataTags", json!("disabled")),
        ("enclaveOptions/enabled", json!(false)),
        ("privateDnsName/enableResourceNameDnsARecord", json!(false)),
        ("userData/script", json!("")),
    ]
}

fn get_field<'a>(spec: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('/').fold(&mut spec["awsLaunchTemplate"], |node, key| &mut node[key])
}

fn build_spec(mut choose_index: impl FnMut() -> usize) -> Value {
    let mut spec = json!({"taints": [{"key": "only", "value": "web", "effect": "no-schedule"}]});
    list_fields().into_iter().for_each(|(path, values)| *get_field(&mut spec, path) = values[choose_index()].clone());
    spec
}

fn create_running_pool(seed: u64) -> (Simulation, PoolId, Value) {
    let (mut simulation, pool) = (Simulation::new(seed), PoolId::new(0, POOL_NAME));
    let spec = build_spec(|| simulation.random.usize(..2));
    assert_eq!(simulation.converge_to_spec(&pool, &spec), ["CreateTemplate", "CreateNodegroup"]);
    (simulation, pool, spec)
}

#[test]
fn changing_any_one_field_causes_one_version_and_one_rollout() {
    for seed in sandbox::get_seed_range(3) {
        let (mut simulation, pool, mut spec) = create_running_pool(seed);
        let mut fields = list_fields();
        simulation.random.shuffle(&mut fields);
        for (path, values) in fields {
            let value = get_field(&mut spec, path);
            *value = values.into_iter().find(|other| other != value).unwrap();
            let mut mutations = simulation.converge_to_spec(&pool, &spec);
            mutations.retain(|name| *name != "DeleteTemplateVersions");
            assert_eq!(mutations, ["CreateTemplateVersion", "UpdateNodegroupVersion"], "{path}, seed {seed}");
        }
        let (_, template) = simulation.aws.state.templates.first_key_value().unwrap();
        assert!(template.versions.len() <= 5, "old versions must be pruned");
    }
}

#[test]
fn an_equivalent_spec_causes_no_version_and_no_rollout() {
    for seed in sandbox::get_seed_range(10) {
        let (mut simulation, pool, original) = create_running_pool(seed);
        simulation.aws.catalog.ami_build += 1;
        for iteration in 0..4 {
            let mut spec = original.clone();
            for (path, default) in list_explicit_defaults() {
                if get_field(&mut spec, path).is_null() && simulation.random.bool() {
                    *get_field(&mut spec, path) = default;
                }
            }
            for list in ["nonRootVolumes", "additionalSecurityGroups"] {
                get_field(&mut spec, list)
                    .as_array_mut()
                    .into_iter()
                    .for_each(|items| simulation.random.shuffle(items));
            }
            spec["taints"][0]["effect"] = json!(["NoSchedule", "no-schedule"][iteration % 2]);
            spec["additionalTags"] = json!({"iteration": iteration.to_string()});
            let mutations = simulation.converge_to_spec(&pool, &spec);
            assert_eq!(mutations, ["TagNodegroup", "TagTemplate", "TagAutoScalingGroup"], "{spec}, seed {seed}");
        }
    }
}

/// A release that computes other digests treats every stored one as an edit, and may replace the nodes of every pool.
/// Never update these values: keep the inputs as they were.
#[test]
fn the_stored_digests_never_change() {
    let looked_up = json!({"awsLaunchTemplate": {"ami": {"eksLookupType": "AmazonLinux2023"}}});
    let mut complete = build_spec(|| 1);
    // The digests were pinned without these fields.
    for field in ["placement", "networkInterfaces"] {
        complete["awsLaunchTemplate"].as_object_mut().unwrap().remove(field);
    }
    let specs = [json!({"awsLaunchTemplate": {}}), looked_up, complete];
    let stored = specs.map(|spec| {
        let (mut simulation, pool) = (Simulation::new(0), PoolId::new(0, POOL_NAME));
        simulation.converge_to_spec(&pool, &spec);
        ekspool::util::json::to_compact_json(&simulation.get_pool(&pool).binding().unwrap().versions)
    });
    let pinned: Value = serde_json::from_str(include_str!("digests.json")).unwrap();
    assert_eq!(json!(stored), pinned, "{}", json!(stored));
}
