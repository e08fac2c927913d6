//! Coexistence with CAPA: claiming, takeover, hand-back, `clusterctl move` and CAPA upgrades.

use crate::{
    bootstrap::{build_config_ref_patch, wait_for_bootstrap_data},
    byo::build_byo_template_spec,
    environment::{
        CLUSTER, CONTROL_PLANE, ControlPlaneMode, EKS_CONFIG, EnvironmentOptions, ExpectedRollouts, Kind, POOL,
        TestEnvironment, assert_contains_all, build_machine_template_patch, get_condition, merge_json, wait_until,
        wait_until_equal,
    },
};
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::api::{Patch, PatchParams};
use sandbox::{Crds, aws::DEMO_TEMPLATE};
use serde_json::{Value, json};

const FINALIZER: &str = "awsmanagedmachinepools.infrastructure.cluster.x-k8s.io";
const CAPA_PAUSE_ANNOTATION: &str = "/metadata/annotations/cluster.x-k8s.io~1paused";

fn build_managed_label_patch(value: &str) -> Value {
    json!({"metadata": {"labels": {"ekspool.dev/managed": value}}})
}

/// Creates a pool and its node group as CAPA would, and a launch template if `image` is set. `name` must be unique
/// among the tests: they share an API server, where two CAPA pools with one name appear to manage the same node group.
async fn create_capa_pool(env: &TestEnvironment, name: &str, spec: Value, image: Option<&str>) {
    let mut request = json!({"tags": {"kubernetes.io/cluster/demo": "owned"}, "instanceTypes": ["t3.medium"]});
    let mut bootstrap = json!({});
    if let Some(image) = image {
        let (template, network) = (format!("demo-control-plane-{name}"), env.aws.get_default_scope().get_network());
        let build_tag = |key: &str, value: &str| json!({"Key": key, "Value": value});
        let capa_key = |key: &str| format!("sigs.k8s.io/cluster-api-provider-aws/{key}");
        let tags = [
            build_tag("Name", &template),
            build_tag("kubernetes.io/cluster/demo", "owned"),
            build_tag(&capa_key("cluster/demo"), "owned"),
            build_tag(&capa_key("role"), "node"),
        ];
        let data = json!({
            "ImageId": image,
            "UserData": BASE64_STANDARD.encode(env.build_node_config()),
            "SecurityGroupIds": [network.node_security_group, network.additional_security_group],
            "TagSpecifications": [{"ResourceType": "instance", "Tags": [build_tag(&capa_key("bootstrap-data-secret"), &format!("{}/{name}", env.namespace))]}],
        });
        let create_request = json!({"LaunchTemplateName": template, "LaunchTemplateData": data, "TagSpecifications": [{"ResourceType": "launch-template", "Tags": tags}]});
        request["launchTemplate"] = json!({"id": env.call_aws_out_of_band("ec2", "CreateLaunchTemplate", create_request)["LaunchTemplate"]["LaunchTemplateId"]});
        env.apply_secret(name, &env.build_node_config()).await;
        bootstrap = build_machine_template_patch(json!({"version": "v1.34.0", "bootstrap": {"dataSecretName": name}}));
    }
    env.create_unowned_nodegroup(name, request).await;
    env.create_pool_with_machine_pool(
        name,
        merge_json(json!({"updateConfig": {"maxUnavailable": 1}}), spec),
        bootstrap,
    )
    .await;
    // CAPA reconciles a pool only after it has an owner reference.
    wait_until_equal("an owner reference", true, async || {
        env.get(POOL, name).await["metadata"]["ownerReferences"].is_array()
    })
    .await;
    env.patch(POOL, name, json!({"metadata": {"finalizers": [FINALIZER]}})).await;
    env.patch(POOL, name, json!({"status": {"ready": true, "replicas": 2}})).await;
}

/// Updates the status as CAPA does when it pauses: sets `Paused`, sorts the conditions and drops their
/// `observedGeneration`.
async fn simulate_capa_pause(env: &TestEnvironment, name: &str) {
    env.wait_for_up_to_date_reason(name, "WaitingForCapa").await;
    let mut conditions = env.get(POOL, name).await["status"]["conditions"].as_array().unwrap().clone();
    conditions.push(json!({"type": "Paused", "status": "True", "lastTransitionTime": "2027-01-01T00:00:00Z"}));
    for condition in &mut conditions {
        condition.as_object_mut().unwrap().remove("observedGeneration");
    }
    conditions.sort_by_key(|condition| condition["type"].to_string());
    env.patch(POOL, name, json!({"status": {"conditions": conditions}})).await;
}

#[tokio::test]
async fn unlabelled_pool_is_not_claimed() {
    let env = TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    let unclaimed =
        env.create(POOL, "unclaimed", json!({"spec": {"awsLaunchTemplate": {"instanceType": "m5.large"}}})).await;
    assert_eq!(
        unclaimed["spec"],
        json!({"awsLaunchTemplate": {"instanceType": "m5.large"}, "amiType": "AL2_x86_64", "capacityType": "onDemand"})
    );
    let result = env.try_patch_pool_spec("unclaimed", json!({"deletionPolicy": "Retain"})).await;
    assert_contains_all(&result.unwrap_err(), &["spec.deletionPolicy", "ekspool.dev/managed=true"]);

    env.create(EKS_CONFIG, "boot", json!({"spec": {"nodeType": "al2023"}})).await;
    env.create_machine_pool("unclaimed", build_config_ref_patch("boot")).await;
    wait_for_bootstrap_data(&env, "boot", "kind: NodeConfig").await;
    env.wait_for_event("boot", "PoolRunByCapa", "CAPA manages pool").await;
    let untouched = env.get(POOL, "unclaimed").await;
    assert!(untouched["metadata"]["annotations"].is_null() && untouched["status"].is_null());
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn extension_field_at_creation_claims_the_pool() {
    let env = TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    env.create_pool_with_machine_pool("claimed", build_byo_template_spec(DEMO_TEMPLATE, 3), json!({})).await;
    let claimed = env.wait_until_up_to_date("claimed").await;
    assert_eq!(
        (claimed.pointer(CAPA_PAUSE_ANNOTATION), &claimed["status"]["nodegroup"]["amiType"]),
        (Some(&json!("ekspool")), &json!("AL2023_x86_64_STANDARD"))
    );
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn claiming_an_invalid_pool_returns_a_warning() {
    let env = TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    env.create(POOL, "invalid", json!({"spec": {"labels": {"empty": ""}}})).await;
    let claim =
        env.run_kubectl(&["label", "awsmmp", "invalid", "ekspool.dev/managed=true", "--dry-run=server"], "").await;
    assert_contains_all(&claim.stderr, &["Warning: stalled until", "spec.labels[empty]"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn only_claimed_pools_depend_on_the_webhook() {
    let mut env =
        TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    env.create(POOL, "unclaimed", json!({"spec": {"awsLaunchTemplate": {"instanceType": "m5.large"}}})).await;
    env.create_pool_with_machine_pool("claimed", build_byo_template_spec(DEMO_TEMPLATE, 3), json!({})).await;
    env.wait_until_up_to_date("claimed").await;

    env.operator.stop().await;
    env.patch_pool_spec("unclaimed", json!({"labels": {"a": "b"}})).await;
    assert_contains_all(
        &env.try_patch_pool_spec("claimed", json!({"labels": {"a": "b"}})).await.unwrap_err(),
        &["webhook"],
    );
    env.operator.restart().await.unwrap();
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn takeover_only_adds_the_owner_tag_and_keeps_unapplied_values() {
    let env = TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    let image = env.get_al2023_image_id();
    let hook = json!([{"name": "dormant", "lifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"}]);
    let unapplied = json!({"instanceType": "m5.large", "lifecycleHooks": hook});
    let pinned = json!({"awsLaunchTemplate": {"name": "ignored", "ami": {"id": image}, "rootVolume": {"size": 99}}});
    let looked_up = json!({"awsLaunchTemplate": {"ami": {"eksLookupType": "AmazonLinux2023"}}});
    let pools =
        [("plain", unapplied, None), ("pinned", pinned, Some(image.as_str())), ("looked-up", looked_up, Some(&image))];
    futures::future::join_all(
        pools.iter().map(|(name, spec, image)| create_capa_pool(&env, name, spec.clone(), *image)),
    )
    .await;
    env.aws.get_default_scope().publish_amis();
    for (name, ..) in pools {
        let mutation_count = env.list_mutations().len();
        env.patch(POOL, name, build_managed_label_patch("true")).await;
        env.wait_for_up_to_date_reason(name, "WaitingForCapa").await;
        assert_eq!(env.list_mutations().len(), mutation_count);
        simulate_capa_pause(&env, name).await;
        assert_eq!(get_condition(&env.wait_until_up_to_date(name).await, "Paused")["status"], "True");
    }
    assert_eq!(env.list_mutation_actions(), ["TagResource", "TagResource", "CreateTags", "TagResource", "CreateTags"]);
    assert_contains_all(
        &env.wait_for_condition_reason("plain", "Unapplied", "Unapplied").await,
        &["spec.instanceType", "spec.lifecycleHooks"],
    );
    assert_contains_all(
        &env.wait_for_condition_reason("pinned", "Unapplied", "Unapplied").await,
        &["volumes", "spec.awsLaunchTemplate.name"],
    );

    // An unrelated edit changes neither the unapplied volume, the AMI nor the metadata options.
    for name in ["pinned", "looked-up"] {
        env.patch_pool_spec(name, json!({"awsLaunchTemplate": {"sshKeyName": "ops"}})).await;
        env.wait_until_up_to_date(name).await;
        let data = env.get_launch_template_data(name);
        assert_eq!(
            (&data["ImageId"], &data["BlockDeviceMappings"], &data["MetadataOptions"]),
            (&json!(image), &Value::Null, &Value::Null)
        );
    }
    env.patch_pool_spec("pinned", json!({"awsLaunchTemplate": {"rootVolume": {"size": 100}}})).await;
    env.wait_until_up_to_date("pinned").await;
    assert_eq!(env.get_launch_template_data("pinned")["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"], 100);
    env.assert_invariants(ExpectedRollouts(3)).await;
}

#[tokio::test]
async fn takeover_applies_a_simultaneous_edit_after_the_capa_wait_times_out() {
    let env = TestEnvironment::start_with(
        EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa).with_operator_args(&["--takeover-wait=2s"]),
    )
    .await;
    let image = env.get_al2023_image_id();
    create_capa_pool(&env, "edited", json!({"awsLaunchTemplate": {"ami": {"id": image}}}), Some(&image)).await;
    env.patch(
        POOL,
        "edited",
        merge_json(
            build_managed_label_patch("true"),
            json!({"spec": {"awsLaunchTemplate": {"rootVolume": {"size": 40}}}}),
        ),
    )
    .await;
    env.wait_until_up_to_date("edited").await;
    assert_eq!(env.get_launch_template_data("edited")["BlockDeviceMappings"][0]["Ebs"]["VolumeSize"], 40);
    env.assert_invariants(ExpectedRollouts(1)).await;
}

#[tokio::test]
async fn hand_back_is_rejected_until_capa_would_not_replace_nodes() {
    let env = TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    let image = env.get_al2023_image_id();
    create_capa_pool(
        &env,
        "returned",
        json!({"awsLaunchTemplate": {"ami": {"eksLookupType": "AmazonLinux2023"}}}),
        Some(&image),
    )
    .await;
    env.patch(POOL, "returned", merge_json(build_managed_label_patch("true"), json!({"metadata": {"annotations": {"ekspool.dev/take-over": "now"}}, "spec": {"rollout": {"force": true}}}))).await;
    env.wait_until_up_to_date("returned").await;
    env.aws.get_default_scope().publish_amis();
    env.wait_until_up_to_date_with("returned", |status| status["available"]["ami"].is_string()).await;
    env.patch(POOL, "returned", build_managed_label_patch("false")).await;
    assert_contains_all(
        &env.wait_until_stalled("returned", "HandBackRefused").await,
        &["spec.rollout", &env.get_al2023_image_id()],
    );

    env.patch_pool_spec(
        "returned",
        json!({"rollout": null, "awsLaunchTemplate": {"ami": {"id": image}}, "additionalTags": {"cost": "1"}}),
    )
    .await;
    wait_until_equal("the CAPA pause annotation", None, async || {
        env.get(POOL, "returned").await.pointer(CAPA_PAUSE_ANNOTATION).cloned()
    })
    .await;
    let pool = env.get(POOL, "returned").await;
    assert_eq!(
        pool["metadata"]["annotations"]["sigs.k8s.io/cluster-api-provider-aws-last-applied-tags"],
        r#"{"cost":"1"}"#
    );
    assert_eq!((&pool["metadata"]["finalizers"], &pool["status"]["ready"]), (&json!([FINALIZER]), &json!(true)));
    assert!(
        !["observedGeneration", "UpToDate", "nodegroup\""]
            .iter()
            .any(|field| pool["status"].to_string().contains(field)),
        "{pool}"
    );
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn hand_back_is_rejected_when_capa_would_remove_imdsv2() {
    let env = TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    let image = env.get_al2023_image_id();
    // A managed template requires IMDSv2, which CAPA would remove.
    env.apply_secret("hardened", &env.build_node_config()).await;
    let spec = json!({"awsLaunchTemplate": {"ami": {"id": image}}, "scaling": {"minSize": 1, "maxSize": 5}});
    env.create(POOL, "hardened", merge_json(build_managed_label_patch("true"), json!({"spec": spec}))).await;
    env.create_machine_pool(
        "hardened",
        build_machine_template_patch(json!({"bootstrap": {"dataSecretName": "hardened"}})),
    )
    .await;
    env.wait_until_up_to_date("hardened").await;
    env.patch(POOL, "hardened", build_managed_label_patch("false")).await;
    assert_contains_all(&env.wait_until_stalled("hardened", "HandBackRefused").await, &["instanceMetadataOptions"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Replays the requests of `clusterctl move` on the source and on the target.
#[tokio::test]
async fn clusterctl_move_causes_no_aws_mutation() {
    let mut env =
        TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    let spec = json!({"deletionPolicy": "Delete", "additionalTags": {"cost": "1"}, "awsLaunchTemplate": {"ami": {"eksLookupType": "AmazonLinux2023"}}});
    env.create_pool_with_machine_pool("web", spec, json!({})).await;
    env.wait_until_up_to_date("web").await;
    let actions_before = env.list_mutation_actions();
    env.aws.get_default_scope().publish_amis();
    env.patch(CLUSTER, "demo", json!({"spec": {"paused": true}})).await;
    env.wait_for_up_to_date_reason("web", "Paused").await;
    let source_pool = env.get(POOL, "web").await;

    let mut move_annotations = json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""});
    for name in source_pool["metadata"]["annotations"].as_object().unwrap().keys() {
        move_annotations[name] = Value::Null;
    }
    env.patch(POOL, "web", json!({"metadata": {"annotations": move_annotations}})).await;
    env.delete(POOL, "web").await;
    // The source must delete nothing, even if its Cluster is unpaused.
    env.patch(CLUSTER, "demo", json!({"spec": {"paused": false}})).await;
    // A new process starts from the unpaused Cluster, and its first pool reconcile creates this metric series.
    env.operator.restart().await.unwrap();
    wait_until_equal("a completed reconcile of the pool", true, async || {
        env.operator.fetch_metrics().await.unwrap().contains(r#"ekspool_passes_total{kind="pool",outcome="ok"}"#)
    })
    .await;
    assert_eq!(env.list_mutation_actions(), actions_before);
    assert_eq!(env.get(POOL, "web").await["metadata"]["finalizers"], json!([FINALIZER]));
    env.patch(CLUSTER, "demo", json!({"spec": {"paused": true}})).await;
    env.patch(POOL, "web", json!({"metadata": {"finalizers": null}})).await;
    env.wait_until_deleted(POOL, "web").await;

    let metadata = merge_json(
        source_pool["metadata"].clone(),
        json!({"uid": null, "resourceVersion": null, "managedFields": null}),
    );
    env.create(POOL, "web", json!({"metadata": metadata, "spec": source_pool["spec"]})).await;
    env.wait_for_up_to_date_reason("web", "Paused").await;
    env.patch(CLUSTER, "demo", json!({"spec": {"paused": false}})).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.list_mutation_actions(), actions_before);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn capa_crd_upgrade_keeps_or_restores_extension_fields() {
    let mut env =
        TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::Private(Crds::WithCapa)))
            .await;
    let spec = merge_json(build_byo_template_spec(DEMO_TEMPLATE, 3), json!({"deletionPolicy": "Retain"}));
    let names = ["recorded", "legacy", "edited"];
    for name in names {
        env.create_pool_with_machine_pool(name, spec.clone(), json!({})).await;
    }
    env.create(EKS_CONFIG, "boot", json!({"spec": {"nodeType": "al2023"}})).await;
    let apply_capa_crds = async |env: &TestEnvironment| {
        for crd in env.control_plane.capa_crds() {
            crate::capa_upstream::patch_crd(env, &crd).await;
        }
    };
    let get_template_id =
        async |env: &TestEnvironment, name: &str| env.get(POOL, name).await["spec"]["awsLaunchTemplate"]["id"].clone();
    apply_capa_crds(&env).await;
    for name in names {
        env.wait_until_up_to_date(name).await;
    }
    env.patch_pool_spec("recorded", json!({"labels": {"a": "b"}})).await;
    env.wait_until_up_to_date("recorded").await;
    assert_eq!(get_template_id(&env, "recorded").await, DEMO_TEMPLATE);

    // Without the webhooks, a user removes a field, and one pool gets the annotations that release 0.1.0 writes.
    let actions_before = env.list_mutation_actions();
    env.operator.stop().await;
    for phase in ["mutating", "validating"] {
        let configuration = format!("{phase}webhookconfiguration/ekspool-{}", env.namespace);
        let patch = ["patch", &configuration, "--type=merge", r#"--patch={"webhooks": null}"#];
        env.run_kubectl(&patch, "").await.into_stdout().unwrap();
    }
    let patch_directly = async |kind: Kind, name: &str, patch: Value| {
        let (api, params, patch) = (env.get_api(kind), PatchParams::default(), Patch::Merge(patch));
        wait_until("the removal of the webhooks", async || api.patch(name, &params, &patch).await).await;
    };
    patch_directly(POOL, "edited", json!({"spec": {"deletionPolicy": null}})).await;
    let legacy_annotations =
        json!({"ekspool.dev/additions": "awsLaunchTemplate.id,deletionPolicy", "ekspool.dev/extension-values": null});
    patch_directly(POOL, "legacy", json!({"metadata": {"annotations": legacy_annotations}})).await;

    // The upgrade then removes the extension fields from the CRDs, and the next write prunes their values.
    apply_capa_crds(&env).await;
    wait_until_equal("spec.awsLaunchTemplate.id", Value::Null, async || get_template_id(&env, "legacy").await).await;
    wait_until_equal("spec.nodeType", true, async || env.get(EKS_CONFIG, "boot").await["spec"]["nodeType"].is_null())
        .await;
    for (kind, name) in names.map(|name| (POOL, name)).into_iter().chain([(EKS_CONFIG, "boot")]) {
        patch_directly(kind, name, json!({"metadata": {"labels": {"touched": "yes"}}})).await;
    }
    env.delete(POOL, "recorded").await;
    env.delete(POOL, "legacy").await;

    env.operator.restart().await.unwrap();
    env.wait_until_deleted(POOL, "recorded").await;
    env.wait_for_event("boot", "FieldsRestored", "spec.nodeType").await;
    env.wait_for_event("edited", "FieldsRestored", "spec.awsLaunchTemplate.id").await;
    let edited = env.wait_until_up_to_date("edited").await;
    assert_eq!(
        (&edited["spec"]["awsLaunchTemplate"]["id"], edited["spec"].get("deletionPolicy")),
        (&json!(DEMO_TEMPLATE), None)
    );
    assert_contains_all(&env.operator.fetch_metrics().await.unwrap(), &["ekspool_schema_intact 1"]);

    assert_contains_all(
        &env.wait_until_stalled("legacy", "FieldsLost").await,
        &["spec.awsLaunchTemplate.id", "spec.deletionPolicy"],
    );
    assert!(env.try_patch_pool_spec("legacy", build_byo_template_spec("lt-0other", 3)).await.is_err());
    wait_until("the manifest to apply", async || env.try_patch_pool_spec("legacy", spec.clone()).await).await;
    env.wait_until_deleted(POOL, "legacy").await;
    // Retaining a node group removes its management cluster tag.
    assert_eq!(env.list_mutation_actions()[actions_before.len()..], ["UntagResource"; 2]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn nodegroup_managed_by_capa_is_not_adopted() {
    let env = TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::BesideCapa)).await;
    create_capa_pool(&env, "contested", json!({}), None).await;
    env.create_standalone_pool("adopter", json!({"eksNodegroupName": "contested", "adopt": true})).await;
    assert_contains_all(&env.wait_until_stalled("adopter", "NodegroupNotOwned").await, &["/contested"]);

    // The same cluster and node group names in another account identify a different node group.
    let role = json!({"spec": {"roleARN": "arn:aws:iam::999988887777:role/capa"}});
    let identity = Kind { name: "AWSClusterRoleIdentity", ..POOL }.build_object(&env.namespace, role);
    env.run_kubectl(&["apply", "-f", "-"], &identity.to_string()).await.into_stdout().unwrap();
    let reference = json!({"spec": {"identityRef": {"kind": "AWSClusterRoleIdentity", "name": env.namespace}}});
    env.patch(CONTROL_PLANE, "demo-control-plane", reference).await;
    env.wait_until_up_to_date("adopter").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}
