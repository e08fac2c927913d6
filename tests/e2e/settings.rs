//! Node group settings: those fixed at creation, and those updated without replacing nodes.

use crate::environment::{
    CONTROL_PLANE, ControlPlaneMode, EnvironmentOptions, ExpectedRollouts, MACHINE_POOL, POOL, TestEnvironment,
    assert_contains_all, get_condition, merge_json, wait_until, wait_until_equal,
};
use sandbox::Crds;
use serde_json::{Value, json};

fn to_sorted_strings(list: &Value) -> Vec<String> {
    let mut items: Vec<String> = serde_json::from_value(list.clone()).unwrap();
    items.sort();
    items
}

/// Regression test for report R11.
#[tokio::test]
async fn pool_without_a_template_is_created_with_every_setting_in_one_call() {
    let env = TestEnvironment::start().await;
    let release = env.get_recommended_ami_parameter("1.34/amazon-linux-2023/arm64/standard", "release_version");
    env.aws.get_default_scope().publish_amis();
    let repair = json!({"enabled": true, "maxParallelNodesRepairedCount": 2, "nodeRepairConfigOverrides": [
        {"nodeMonitoringCondition": "AcceleratedHardwareReady", "nodeUnhealthyReason": "NvidiaXID13Error", "minRepairWaitTimeMins": 10, "repairAction": "Reboot"},
    ]});
    let spec = json!({
        "instanceTypes": ["m7g.large", "m6g.large"],
        "capacityType": "spot",
        "amiVersion": release,
        "diskSize": 50,
        "availabilityZones": ["us-east-1a", "us-east-1b"],
        "remoteAccess": {"sshKeyName": "ops"},
        "labels": {"team": "a"},
        "taints": [{"key": "a", "effect": "NoExecute"}, {"key": "b", "value": "c", "effect": "no-schedule"}],
        "updateConfig": {"updateStrategy": "MINIMAL"},
        "nodeRepairConfig": repair,
    });
    env.create_standalone_pool("web", spec).await;
    let pool = env.wait_until_up_to_date("web").await;
    let (nodegroup, network) = (env.get_nodegroup("web"), env.aws.get_default_scope().get_network());
    assert_eq!(
        (&nodegroup["amiType"], &pool["status"]["nodegroup"]["amiType"]),
        (&json!("AL2023_ARM_64_STANDARD"), &json!("AL2023_ARM_64_STANDARD"))
    );
    assert_eq!(
        (&nodegroup["capacityType"], &nodegroup["diskSize"], &nodegroup["nodeRepairConfig"]),
        (&json!("SPOT"), &json!(50), &repair)
    );
    assert_eq!(nodegroup["updateConfig"], json!({"maxUnavailable": 1, "updateStrategy": "MINIMAL"}));
    assert_eq!(to_sorted_strings(&nodegroup["subnets"]), ["subnet-0000000000000001a", "subnet-0000000000000001b"]);
    assert_eq!(
        nodegroup["remoteAccess"],
        json!({"ec2SshKey": "ops", "sourceSecurityGroups": [network.cluster_security_group]})
    );
    assert_eq!(env.list_mutation_actions(), ["CreateNodegroup"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn kubectl_get_and_scale_work_on_a_pool() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", json!({})).await;
    env.wait_until_up_to_date("web").await;
    let table = env.run_kubectl(&["get", "awsmmp"], "").await.stdout;
    assert_contains_all(&table, &["READY", "UP-TO-DATE", "REPLICAS", "VERSION", "TEMPLATE", "AGE", "1.34"]);
    let scaled = json!({"spec": {"scaling": {"desiredSize": 4}}});
    env.patch_with_kubectl(POOL, "web", scaled, &["scale", "awsmmp", "web", "--replicas=4"]).await;
    assert_eq!(env.wait_until_up_to_date("web").await["status"]["replicas"], 4);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn subnets_are_selected_from_the_control_plane() {
    let env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("private", json!({}), json!({})).await;
    env.create_pool_with_machine_pool("zoned", json!({}), json!({"spec": {"failureDomains": ["us-east-1c"]}})).await;
    env.create_pool_with_machine_pool(
        "public",
        json!({"availabilityZones": ["us-east-1a"], "availabilityZoneSubnetType": "public"}),
        json!({}),
    )
    .await;
    env.create_pool_with_machine_pool("unknown-zone", json!({"availabilityZones": ["us-east-1f"]}), json!({})).await;
    env.create_pool_with_machine_pool("unknown-subnet", json!({"subnetIDs": ["subnet-0bad"]}), json!({})).await;
    for (name, suffixes) in [("private", ["1a", "1b", "1c"].as_slice()), ("zoned", &["1c", "2c"]), ("public", &["2a"])]
    {
        env.wait_until_up_to_date(name).await;
        assert_eq!(
            to_sorted_strings(&env.get_nodegroup(name)["subnets"]),
            suffixes.iter().map(|suffix| format!("subnet-000000000000000{suffix}")).collect::<Vec<_>>()
        );
    }
    assert_contains_all(
        &env.wait_until_stalled("unknown-zone", "NetworkInvalid").await,
        &["us-east-1f", "spec.availabilityZones"],
    );
    assert_contains_all(
        &env.wait_until_stalled("unknown-subnet", "NetworkInvalid").await,
        &["subnet-0bad", "spec.subnetIDs"],
    );
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn too_many_tags_and_a_too_small_disk_are_rejected_before_any_mutation() {
    let env = TestEnvironment::start().await;
    let build_tags =
        |count| json!({"additionalTags": Value::from_iter((0..count).map(|index: u8| (format!("tag-{index}"), "a")))});
    env.patch(CONTROL_PLANE, "demo-control-plane", json!({"spec": {"additionalTags": {"env": "prod"}}})).await;
    env.create_pool_with_machine_pool("plain", build_tags(45), json!({})).await;
    env.create_pool_with_machine_pool(
        "managed",
        merge_json(build_tags(44), json!({"awsLaunchTemplate": {}})),
        json!({}),
    )
    .await;
    env.create_standalone_pool("small", json!({"diskSize": 10})).await;
    for (name, text) in [("plain", "limit of 45"), ("managed", "limit of 44"), ("small", "spec.diskSize")] {
        assert_contains_all(&env.wait_until_stalled(name, "InvalidSpec").await, &[text]);
    }
    assert_eq!(env.list_mutation_actions(), [""; 0]);
    env.patch(CONTROL_PLANE, "demo-control-plane", json!({"spec": {"additionalTags": null}})).await;
    env.wait_until_up_to_date("plain").await;
    env.wait_until_up_to_date("managed").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for reports R49, R50.
#[tokio::test]
async fn edits_are_applied_in_place_and_drift_is_repaired() {
    let env = TestEnvironment::start().await;
    env.patch(CONTROL_PLANE, "demo-control-plane", json!({"spec": {"additionalTags": {"env": "prod"}}})).await;
    let build_taint = |key: &str, value: &str| json!({"key": key, "value": value, "effect": "no-schedule"});
    let spec = json!({"labels": {"a": "1", "b": "1"}, "taints": [build_taint("x", "1"), build_taint("y", "1")], "additionalTags": {"cost": "1", "old": "1"}});
    env.create_pool_with_machine_pool("web", spec, json!({})).await;
    env.wait_until_up_to_date("web").await;
    let arn = env.get_nodegroup("web")["nodegroupArn"].clone();
    env.call_aws_out_of_band("eks", "TagResource", json!({"resourceArn": arn, "tags": {"unowned": "1"}}));

    let edit = json!({
        "labels": {"a": "2", "b": null},
        "taints": [build_taint("x", "2")],
        "additionalTags": {"cost": "2", "old": null},
        "updateConfig": {"maxUnavailable": null, "maxUnavailablePercentage": 25},
        "nodeRepairConfig": {"enabled": true},
    });
    env.patch_pool_spec("web", edit).await;
    env.wait_until_up_to_date("web").await;
    let updates = env.list_successful_requests("UpdateNodegroupConfig");
    assert_eq!(updates.len(), 1);
    assert_eq!(updates[0]["taints"]["removeTaints"], json!([{"key": "y", "value": "1", "effect": "NO_SCHEDULE"}]));
    let tags = env.get_nodegroup("web")["tags"].clone();
    assert_eq!((&tags["unowned"], &tags["env"], &tags["old"]), (&json!("1"), &json!("prod"), &Value::Null));
    let asg_tags = env.get_auto_scaling_group("web")["Tags"].as_array().unwrap().clone();
    let get_tag_value = |key: &str| asg_tags.iter().find(|tag| tag["Key"] == key).map(|tag| tag["Value"].clone());
    assert_eq!(
        [get_tag_value("cost"), get_tag_value("old"), get_tag_value("eks:cluster-name")],
        [Some(json!("2")), None, Some(json!("demo"))]
    );

    let drift = json!({"clusterName": "demo", "nodegroupName": "web", "scalingConfig": {"maxSize": 9}, "labels": {"addOrUpdateLabels": {"a": "9"}}});
    env.call_aws_out_of_band("eks", "UpdateNodegroupConfig", drift);
    env.wait_for_event("web", "DriftRepaired", "maxSize: 9 -> 5, labels[a]: 9 -> 2").await;
    env.call_aws_out_of_band("eks", "UntagResource", json!({"resourceArn": arn, "tagKeys": ["ekspool.dev/owner"]}));
    env.wait_for_event("web", "DriftRepaired", "ekspool.dev/owner").await;
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn replicas_above_max_size_stall_the_pool() {
    let env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("web", json!({}), json!({})).await;
    env.wait_until_up_to_date("web").await;
    env.patch(MACHINE_POOL, "web", json!({"spec": {"replicas": 6}})).await;
    assert_contains_all(&env.wait_until_stalled("web", "SizeInvalid").await, &["6 replicas", "spec.scaling.maxSize"]);
    env.patch_pool_spec("web", json!({"scaling": {"maxSize": 6}})).await;
    env.wait_until_up_to_date("web").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for reports R28, R29, R30, R32.
#[tokio::test]
async fn autoscaled_size_is_only_clamped_to_the_bounds() {
    let env = TestEnvironment::start().await;
    let autoscaled = json!({"metadata": {"annotations": {"cluster.x-k8s.io/replicas-managed-by": ""}}});
    let spec = json!({"scaling": {"minSize": 0, "maxSize": 10}, "labels": {"team": "a"}, "taints": [{"key": "gpu", "value": "yes", "effect": "no-schedule"}]});
    env.create_pool_with_machine_pool("web", spec, autoscaled).await;
    env.wait_until_up_to_date("web").await;
    let tags = env.get_auto_scaling_group("web")["Tags"].to_string();
    assert_contains_all(
        &tags,
        &["k8s.io/cluster-autoscaler/node-template/label/team", "node-template/taint/gpu", "yes:NoSchedule"],
    );
    let get_replicas = async || env.get(MACHINE_POOL, "web").await["spec"]["replicas"].clone();

    env.set_desired_capacity("web", 9);
    env.wait_until_up_to_date_with("web", |status| status["replicas"] == 9).await;
    wait_until_equal("replicas", json!(9), get_replicas).await;
    env.patch(MACHINE_POOL, "web", json!({"spec": {"replicas": 2}})).await;
    wait_until_equal("replicas", json!(9), get_replicas).await;
    assert_eq!(env.list_successful_requests("UpdateNodegroupConfig"), [Value::Null; 0]);

    for (scaling, expected_request) in [
        (json!({"maxSize": 20}), json!({"maxSize": 20})),
        (json!({"maxSize": 4}), json!({"maxSize": 4, "desiredSize": 4})),
    ] {
        env.patch_pool_spec("web", json!({"scaling": scaling})).await;
        env.wait_until_up_to_date("web").await;
        assert_eq!(
            env.list_successful_requests("UpdateNodegroupConfig").pop().unwrap()["scalingConfig"],
            expected_request
        );
    }
    env.set_desired_capacity("web", 0);
    assert!(
        env.wait_until_up_to_date_with("web", |status| status["replicas"] == 0).await["spec"]["providerIDList"]
            .as_array()
            .is_none_or(Vec::is_empty)
    );
    env.patch_pool_spec("web", json!({"scaling": {"minSize": 2}})).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(
        env.list_successful_requests("UpdateNodegroupConfig").pop().unwrap()["scalingConfig"],
        json!({"minSize": 2, "desiredSize": 2})
    );
    wait_until_equal("replicas", json!(2), get_replicas).await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for reports R25, R39.
#[tokio::test]
async fn instance_list_and_health_issues_are_tracked() {
    let env = TestEnvironment::start_with(EnvironmentOptions::from_operator_args(&["--resync=1s"])).await;
    env.create_standalone_pool("web", json!({})).await;
    let before = env.wait_until_up_to_date("web").await["spec"]["providerIDList"].clone();
    env.aws.get_default_scope().set_health_issue("demo", "web", Some("InsufficientFreeAddresses"));
    assert_contains_all(
        &env.wait_for_condition_reason("web", "Ready", "Degraded").await,
        &["InsufficientFreeAddresses"],
    );

    env.inject_fault("DescribeAutoScalingGroups", "ServerError", 10_000);
    let instance_id = before[0].as_str().unwrap().rsplit('/').next().unwrap();
    env.call_aws_out_of_band(
        "autoscaling",
        "TerminateInstanceInAutoScalingGroup",
        json!({"InstanceId": instance_id, "ShouldDecrementDesiredCapacity": false}),
    );
    env.wait_for_up_to_date_reason("web", "AwsUnavailable").await;
    assert_eq!(env.get(POOL, "web").await["spec"]["providerIDList"], before);
    env.aws.clear_faults();
    let pool = env
        .wait_until_pool_matches("web", "a new instance", |pool| {
            !pool["spec"]["providerIDList"].to_string().contains(instance_id) && pool["status"]["replicas"] == 2
        })
        .await;
    assert_eq!(
        (&pool["status"]["ready"], &get_condition(&pool, "EKSNodegroupReady")["status"]),
        (&json!(true), &json!("False"))
    );
    assert_eq!(pool["status"]["nodegroup"]["healthIssues"][0]["code"], "InsufficientFreeAddresses");

    env.delete(POOL, "web").await;
    env.wait_until_deleted(POOL, "web").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn cluster_api_v1beta1_is_supported() {
    let env = TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::Private(
        Crds::ParentsV1beta1,
    )))
    .await;
    env.create(POOL, "web", json!({"spec": {}})).await;
    let reference = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": POOL.name, "name": "web"});
    let machine = json!({"clusterName": "demo", "bootstrap": {"dataSecretName": ""}, "infrastructureRef": reference});
    let v1beta1_kind = crate::environment::Kind { version: "v1beta1", ..MACHINE_POOL };
    env.create(
        v1beta1_kind,
        "web",
        json!({"spec": {"clusterName": "demo", "replicas": 3, "template": {"spec": machine}}}),
    )
    .await;
    wait_until("the MachinePool", async || {
        let status = env.get(v1beta1_kind, "web").await["status"].take();
        if status["infrastructureReady"] == true && status["replicas"] == 3 { Ok(()) } else { Err(status) }
    })
    .await;
    assert_eq!(env.wait_until_up_to_date("web").await["status"]["nodegroup"]["name"], format!("{}_web", env.namespace));
    env.assert_invariants(ExpectedRollouts(0)).await;
}
