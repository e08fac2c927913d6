//! Admission: rejected requests, restored fields and warnings.

use crate::{
    byo::build_byo_template_spec,
    environment::{EKS_CONFIG, ExpectedRollouts, POOL, TestEnvironment, assert_contains_all, merge_json},
};
use sandbox::aws::DEMO_TEMPLATE;
use serde_json::{Value, json};

#[tokio::test]
async fn rejection_lists_every_invalid_field() {
    let env = TestEnvironment::start().await;
    let template = json!({"id": DEMO_TEMPLATE, "instanceType": "m5.large", "sshKeyName": "ops", "rootVolume": {"size": 20}, "ami": {}});
    let spec = json!({"awsLaunchTemplate": template, "diskSize": 20, "scaling": {"minSize": 3, "maxSize": 1}, "labels": {"kubernetes.io/role": "web"}});
    let manifest = POOL.build_object("web", json!({"spec": spec})).to_string();
    let rejection = env.run_kubectl(&["apply", "-f", "-"], &manifest).await.stderr;
    let fields = [
        "awsLaunchTemplate.instanceType",
        "awsLaunchTemplate.sshKeyName",
        "awsLaunchTemplate.rootVolume",
        "diskSize",
        "scaling.minSize",
        "labels[kubernetes.io/role]",
    ];
    for field in fields {
        assert_contains_all(&rejection, &[&format!("spec.{field}")]);
    }
    assert!(!rejection.contains("awsLaunchTemplate.ami"), "{rejection}");
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn al2023_eksconfig_with_docker_config_is_rejected() {
    let env = TestEnvironment::start().await;
    let result =
        env.try_create(EKS_CONFIG, "web", json!({"spec": {"nodeType": "al2023", "dockerConfigJson": "{}"}})).await;
    assert_contains_all(&result.unwrap_err(), &["spec.dockerConfigJson"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for report R35.
#[tokio::test]
async fn immutable_fields_cannot_be_edited() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 1)).await;
    env.create_standalone_pool("plain", json!({"instanceType": "m5.large"})).await;
    env.wait_until_up_to_date("web").await;
    env.wait_until_up_to_date("plain").await;
    for (pool, edit, field) in [
        ("web", json!({"awsLaunchTemplate": {"id": "lt-0other"}}), "spec.awsLaunchTemplate.id"),
        ("web", json!({"awsLaunchTemplate": {"id": null}}), "spec.awsLaunchTemplate.id"),
        ("web", json!({"awsLaunchTemplate": null}), "spec.awsLaunchTemplate"),
        ("web", json!({"eksNodegroupName": "other"}), "spec.eksNodegroupName"),
        ("web", json!({"region": "eu-west-1"}), "spec.region"),
        ("plain", json!({"awsLaunchTemplate": {}}), "spec.awsLaunchTemplate"),
        ("plain", json!({"instanceType": "m5.xlarge"}), "spec.instanceType"),
        ("plain", json!({"diskSize": 99}), "spec.diskSize"),
        ("plain", json!({"capacityType": "spot"}), "spec.capacityType"),
    ] {
        let is_immutable = matches!(field, "spec.eksNodegroupName" | "spec.region");
        let advice = if is_immutable { "new pool" } else { "replacementPolicy" };
        assert_contains_all(&env.try_patch_pool_spec(pool, edit).await.unwrap_err(), &[field, advice]);
    }
    env.patch_pool_spec(
        "plain",
        json!({"instanceType": null, "instanceTypes": ["m5.large"], "amiType": "AL2023_x86_64_STANDARD"}),
    )
    .await;
    env.wait_until_up_to_date("plain").await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn edit_that_replaces_nodes_returns_a_warning() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 1)).await;
    env.create_standalone_pool("managed", json!({"awsLaunchTemplate": {"rootVolume": {"size": 20}}})).await;
    env.wait_until_up_to_date("web").await;
    env.wait_until_up_to_date("managed").await;
    let get_dry_run_warnings = async |pool: &str, spec: Value| {
        env.run_kubectl(
            &["patch", "awsmmp", pool, "--dry-run=server", "--type=merge", "-p", &json!({"spec": spec}).to_string()],
            "",
        )
        .await
        .stderr
    };
    assert_contains_all(
        &get_dry_run_warnings("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await,
        &["Warning: this change replaces 2 nodes", "versionNumber: 1 -> 2"],
    );
    assert_contains_all(
        &get_dry_run_warnings("managed", json!({"awsLaunchTemplate": {"rootVolume": {"size": 30}}})).await,
        &["replaces 2 nodes", "volumes"],
    );
    assert_eq!(
        get_dry_run_warnings(
            "managed",
            json!({"labels": {"a": "b"}, "awsLaunchTemplate": {"ami": {}, "rootVolume": {"encrypted": true}}})
        )
        .await,
        ""
    );
    let with_scaling = merge_json(build_byo_template_spec(DEMO_TEMPLATE, 2), json!({"scaling": {"desiredSize": 4}}));
    assert_contains_all(&get_dry_run_warnings("web", with_scaling).await, &["replaces 4 nodes"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn kubectl_replace_preserves_operator_set_fields() {
    let env = TestEnvironment::start().await;
    env.create_pool_with_machine_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 1), json!({})).await;
    let before = env.wait_until_up_to_date("web").await;
    let spec = merge_json(
        build_byo_template_spec(DEMO_TEMPLATE, 1),
        json!({"eksNodegroupName": "web", "scaling": {"minSize": 1, "maxSize": 5}}),
    );
    let replaced = env
        .run_kubectl(
            &["replace", "-f", "-", "-o", "json"],
            &POOL.build_object("web", json!({"spec": spec})).to_string(),
        )
        .await;
    let after: Value = serde_json::from_str(&replaced.into_stdout().unwrap()).unwrap();
    for path in
        ["/spec", "/metadata/labels", "/metadata/annotations", "/metadata/finalizers", "/metadata/ownerReferences"]
    {
        assert_eq!(after.pointer(path), before.pointer(path), "{path}");
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn invalid_spec_is_rejected_by_the_crd_or_controller_without_webhooks() {
    let env = TestEnvironment::start().await;
    let name = format!("ekspool-{}", env.namespace);
    // The operator fills an emptied configuration again, but cannot create a deleted one.
    for kind in ["mutatingwebhookconfiguration", "validatingwebhookconfiguration"] {
        assert!(env.run_kubectl(&["delete", kind, &name], "").await.success);
    }
    let invalid_spec = TestEnvironment::build_standalone_spec(
        "bad",
        json!({"awsLaunchTemplate": {"id": DEMO_TEMPLATE, "sshKeyName": "ops"}}),
    );
    crate::environment::wait_until("the webhooks to be disabled", async || {
        env.try_create(POOL, "bad", json!({"spec": invalid_spec})).await
    })
    .await;
    let cel_result = env.try_create(POOL, "cel", json!({"spec": {"scaling": {"desiredSize": 1}}})).await;
    assert_contains_all(&cel_result.unwrap_err(), &["standalone"]);
    env.create_standalone_pool("huge", json!({"awsLaunchTemplate": {"rootVolume": {"size": 1_i64 << 40}}})).await;
    env.create_standalone_pool("good", json!({})).await;

    assert_contains_all(&env.wait_until_stalled("bad", "InvalidSpec").await, &["spec.awsLaunchTemplate.sshKeyName"]);
    assert_contains_all(
        &env.wait_until_stalled("huge", "InvalidSpec").await,
        &["spec.awsLaunchTemplate.rootVolume.size"],
    );
    env.wait_for_event("bad", "InvalidSpec", "sshKeyName").await;
    env.wait_until_up_to_date("good").await;
    assert_eq!(env.list_mutation_actions(), ["CreateNodegroup"]);
}
