//! CAPA serves `v1beta3`, with a conversion webhook that keeps only its own fields.

use super::mock_webhooks::{MockWebhooks, get_capa_pool_crd, get_version};
use crate::{
    byo::build_byo_template_spec,
    environment::{
        ControlPlaneMode, EnvironmentOptions, ExpectedRollouts, Kind, POOL, TestEnvironment, assert_contains_all,
        merge_json, wait_until, wait_until_equal,
    },
};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use sandbox::{Crds, aws::DEMO_TEMPLATE};
use serde_json::{Value, json};

const NEWER_POOL: Kind = Kind { version: "v1beta3", ..POOL };
/// kubectl otherwise uses the newest version.
const VERSIONED_RESOURCE: &str = "awsmanagedmachinepools.v1beta2.infrastructure.cluster.x-k8s.io";

/// Returns once a creation passes CAPA's defaulting webhook and keeps its extension fields.
async fn upgrade_capa(env: &TestEnvironment) -> MockWebhooks {
    let mut crd = get_capa_pool_crd(&env.control_plane);
    let capa = MockWebhooks::start(&crd).await;
    let newer_version = merge_json(get_version(&crd).clone(), json!({"name": NEWER_POOL.version, "storage": false}));
    crd["spec"]["versions"].as_array_mut().unwrap().push(newer_version);
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": capa.build_client_config("/convert")});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    super::patch_crd(env, &crd).await;
    capa.register(&env.control_plane, NEWER_POOL.version, Value::Null).await;

    let probe = POOL.build_object("probe", json!({"spec": {"awsLaunchTemplate": {"id": DEMO_TEMPLATE}}}));
    let probe = serde_json::from_value(probe).unwrap();
    let expected_template = json!({"id": DEMO_TEMPLATE, "ami": {}});
    wait_until_equal("the launch template of a new pool", Ok(expected_template), async || {
        let created = env.get_api(POOL).create(&PostParams { dry_run: true, field_manager: None }, &probe).await;
        created.map(|pool| pool.data["spec"]["awsLaunchTemplate"].clone()).map_err(|error| error.to_string())
    })
    .await;
    capa
}

async fn apply_server_side(env: &TestEnvironment, spec: &Value) {
    let manifest = POOL.build_object("web", json!({"spec": spec})).to_string();
    env.run_kubectl(&["apply", "-f", "-", "--server-side"], &manifest).await.into_stdout().unwrap();
}

/// Writes a status field as CAPA does. No admission webhook sees this.
async fn patch_status_at_newer_version(env: &TestEnvironment, message: &str) {
    let patch = Patch::Merge(json!({"status": {"failureMessage": message}}));
    env.get_api(NEWER_POOL).patch_status("web", &PatchParams::default(), &patch).await.unwrap();
}

async fn get_spec(env: &TestEnvironment) -> Value {
    env.get(POOL, "web").await["spec"].take()
}

async fn wait_until_restored(env: &TestEnvironment, expected_spec: &Value) {
    wait_until_equal("the spec", expected_spec.clone(), async || get_spec(env).await).await;
    env.wait_until_up_to_date("web").await;
}

#[tokio::test]
async fn conversion_through_a_newer_version_loses_no_extension_field() {
    let options = EnvironmentOptions::for_control_plane(ControlPlaneMode::Private(Crds::WithCapa));
    let mut env = TestEnvironment::start_with(options).await;
    let _capa = upgrade_capa(&env).await;
    let protection = json!({"deletionPolicy": "Retain", "deletionProtection": true});
    let spec = merge_json(build_byo_template_spec(DEMO_TEMPLATE, 2), protection);
    let mut manifest_spec = TestEnvironment::build_standalone_spec("web", spec);
    apply_server_side(&env, &manifest_spec).await;
    let spec = env.wait_until_up_to_date("web").await["spec"].take();
    assert_eq!(merge_json(spec.clone(), manifest_spec.clone()), spec);

    // Cluster API adds its label in the newest version.
    let label_patch = Patch::Merge(json!({"metadata": {"labels": {"touched": "yes"}}}));
    env.get_api(NEWER_POOL).patch("web", &PatchParams::default(), &label_patch).await.unwrap();
    wait_until_restored(&env, &spec).await;
    env.wait_for_event("web", "FieldsRestored", "spec.awsLaunchTemplate.id").await;
    let deletion = env.get_api(NEWER_POOL).delete("web", &DeleteParams::default()).await;
    assert_contains_all(&deletion.unwrap_err().to_string(), &["deletionProtection"]);

    // CAPA sets `ami` again, so this edit is converted twice between the two webhooks.
    env.patch_pool_spec("web", json!({"awsLaunchTemplate": {"ami": null}, "rollout": {"force": true}})).await;
    assert_eq!(get_spec(&env).await, merge_json(spec, json!({"rollout": {"force": true}})));

    let size_patch = json!({"spec": {"scaling": {"desiredSize": 3}}});
    env.patch_with_kubectl(POOL, "web", size_patch, &["scale", VERSIONED_RESOURCE, "web", "--replicas=3"]).await;
    let spec = env.wait_until_up_to_date_with("web", |status| status["replicas"] == 3).await["spec"].take();
    let mutation_count = env.list_mutations().len();
    env.operator.stop().await;
    patch_status_at_newer_version(&env, "first").await;
    assert!(get_spec(&env).await["eksClusterName"].is_null());
    env.operator.restart().await.unwrap();
    wait_until_restored(&env, &spec).await;

    // The restored field still belongs to the applier, who can therefore remove it.
    manifest_spec = merge_json(manifest_spec, json!({"deletionPolicy": null, "scaling": {"desiredSize": 3}}));
    apply_server_side(&env, &manifest_spec).await;
    patch_status_at_newer_version(&env, "second").await;
    wait_until_restored(&env, &merge_json(spec, json!({"deletionPolicy": null}))).await;
    assert_eq!(env.list_mutations().len(), mutation_count);

    let report = env.run_cli(&["doctor"], "").await.assert_exit_code(0).stdout;
    assert_contains_all(&report, &["ok      CAPA's API: AWSManagedMachinePool is also served as v1beta3"]);

    // The early webhook is needed only while the version is served.
    super::patch_crd(&env, &get_capa_pool_crd(&env.control_plane)).await;
    let early_configuration = format!("mutatingwebhookconfiguration/0-ekspool-{}", env.namespace);
    wait_until("the removal of the early webhook", async || {
        let names = env.run_kubectl(&["get", &early_configuration, "--output=jsonpath={.webhooks[*].name}"], "").await;
        if names.success && names.stdout.is_empty() { Ok(()) } else { Err(names) }
    })
    .await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}
