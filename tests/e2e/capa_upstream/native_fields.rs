//! CAPA declares `awsLaunchTemplate.id` itself, and has an `AWSManagedMachinePoolTemplate` for ClusterClasses.

use super::mock_webhooks::{MockWebhooks, get_capa_pool_crd, get_version};
use crate::{
    byo::build_byo_template_spec,
    environment::{
        ControlPlaneMode, EnvironmentOptions, ExpectedRollouts, Kind, POOL, TestEnvironment, assert_contains_all,
        merge_json, wait_until, wait_until_equal,
    },
};
use ekspool::api::names::{FINALIZER, MANAGED_LABEL};
use kube::api::{DeleteParams, PostParams};
use sandbox::{Crds, aws::DEMO_TEMPLATE};
use serde_json::{Value, json};

const POOL_TEMPLATE: Kind = Kind { name: "AWSManagedMachinePoolTemplate", ..POOL };

async fn start_private_environment() -> TestEnvironment {
    TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::Private(Crds::WithCapa))).await
}

/// Creates an object without the harness's plan prediction.
async fn try_create_directly(env: &TestEnvironment, kind: Kind, object: Value, dry_run: bool) -> Result<Value, String> {
    let (params, object) = (PostParams { dry_run, field_manager: None }, serde_json::from_value(object).unwrap());
    env.get_api(kind).create(&params, &object).await.map(|created| json!(created)).map_err(|error| error.to_string())
}

fn build_crd_with_native_id(env: &TestEnvironment) -> Value {
    let mut crd = get_capa_pool_crd(&env.control_plane);
    for version in crd["spec"]["versions"].as_array_mut().unwrap() {
        let spec = &mut version["schema"]["openAPIV3Schema"]["properties"]["spec"];
        spec["properties"]["awsLaunchTemplate"]["properties"]["id"] = json!({
            "type": "string",
            "description": "ID of an existing launch template.",
            "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "id is immutable"}],
        });
    }
    crd
}

#[tokio::test]
async fn native_id_leaves_capas_pools_to_capa() {
    let mut env = start_private_environment().await;
    let crd = build_crd_with_native_id(&env);
    let capa = MockWebhooks::start(&crd).await;
    super::patch_crd(&env, &crd).await;
    capa.register(&env.control_plane, POOL.version, Value::Null).await;

    // ekspool's rules reject `instanceType` together with `id`, and must not apply to CAPA's pools.
    let pinned_spec = build_byo_template_spec(DEMO_TEMPLATE, 3);
    let capa_spec = merge_json(pinned_spec.clone(), json!({"awsLaunchTemplate": {"instanceType": "m5.large"}}));
    let declined = json!({"metadata": {"labels": {MANAGED_LABEL: "false"}}, "spec": capa_spec});
    wait_until("the admission of a declined pool with an id", async || {
        try_create_directly(&env, POOL, POOL.build_object("probe", declined.clone()), true).await
    })
    .await;
    // The finalizer marks a pool that `clusterctl move` creates.
    let moved = json!({"metadata": {"finalizers": [FINALIZER]}, "spec": capa_spec});
    env.create(POOL, "existing", moved.clone()).await;

    env.create_pool_with_machine_pool("new", pinned_spec, json!({})).await;
    assert_eq!(env.wait_until_up_to_date("new").await["metadata"]["labels"][MANAGED_LABEL], "true");

    env.operator.stop().await;
    env.patch_pool_spec("existing", json!({"labels": {"a": "b"}})).await;
    env.patch(POOL, "existing", json!({"metadata": {"finalizers": null}})).await;
    env.create(POOL, "declined", declined).await;
    env.create(POOL, "moved", moved).await;
    env.operator.restart().await.unwrap();

    env.patch(POOL, "new", json!({"metadata": {"labels": {MANAGED_LABEL: "false"}}})).await;
    env.wait_for_event("new", "HandedBack", "CAPA").await;
    let returned = env.get(POOL, "new").await;
    assert_eq!(returned["spec"]["awsLaunchTemplate"]["id"], DEMO_TEMPLATE);
    assert!(returned["metadata"]["annotations"]["ekspool.dev/extension-values"].is_null());

    // CAPA's webhook admits no update of a pool that has `id` without `versionNumber`.
    let follower = json!({"spec": {"awsLaunchTemplate": {"id": DEMO_TEMPLATE, "follow": "Latest"}}});
    try_create_directly(&env, POOL, POOL.build_object("follower", follower), false).await.unwrap();
    assert_contains_all(
        &env.run_cli(&["doctor"], "").await.assert_exit_code(1).stdout,
        &[
            "CAPA declares spec.awsLaunchTemplate.id",
            "failed  CAPA's webhooks: every update of 1 pool is blocked: set the chart value capa.exemptManagedPools",
            "/follower",
            "versionNumber: is required",
        ],
    );
    env.get_api(POOL).delete("follower", &DeleteParams::default()).await.unwrap();

    for name in ["existing", "moved"] {
        let pool = env.get(POOL, name).await;
        assert!(pool["metadata"]["labels"].is_null() && pool["metadata"]["annotations"].is_null(), "{pool}");
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}

fn build_template_crd(env: &TestEnvironment) -> Value {
    let pool_crd = get_capa_pool_crd(&env.control_plane);
    let pool_spec = &get_version(&pool_crd)["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let build_object_schema = |properties: Value| json!({"type": "object", "properties": properties});
    let labels = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let template = json!({"metadata": build_object_schema(json!({"labels": labels})), "spec": pool_spec});
    let spec = build_object_schema(json!({"template": build_object_schema(template)}));
    let schema = json!({"openAPIV3Schema": build_object_schema(json!({"spec": spec}))});
    let plural = POOL_TEMPLATE.to_api_resource().plural;
    let fields = json!({"spec": {
        "group": POOL.group,
        "scope": "Namespaced",
        "names": {"kind": POOL_TEMPLATE.name, "plural": plural},
        "versions": [{"name": POOL.version, "served": true, "storage": true, "schema": schema}],
    }});
    sandbox::CRD.build_object(&format!("{plural}.{}", POOL.group), fields)
}

#[tokio::test]
async fn pool_template_keeps_the_extension_fields() {
    let mut env = start_private_environment().await;
    let crd = build_template_crd(&env);
    let template_spec = build_byo_template_spec(DEMO_TEMPLATE, 3);
    let template = POOL_TEMPLATE.build_object("class", json!({"spec": {"template": {"spec": template_spec}}}));
    let wait_for_template_id = async |env: &TestEnvironment, expected_id: Value| {
        wait_until_equal("the id in a new template", Ok(expected_id), async || {
            let created = try_create_directly(env, POOL_TEMPLATE, template.clone(), true).await;
            created.map(|created| created["spec"]["template"]["spec"]["awsLaunchTemplate"]["id"].clone())
        })
        .await;
    };

    // The CRD webhook extends the CRD in the request that creates it.
    let create = ["create", "--filename=-", "--output=json"];
    let created = env.control_plane.run_kubectl(&create, &crd.to_string()).await.unwrap().into_stdout().unwrap();
    assert_contains_all(&created, &["field .spec.template.spec.awsLaunchTemplate.id "]);
    wait_for_template_id(&env, json!(DEMO_TEMPLATE)).await;

    // After an upgrade during an outage, both the installer and the leader extend it.
    env.operator.stop().await;
    super::patch_crd(&env, &crd).await;
    wait_for_template_id(&env, Value::Null).await;
    let report = env.run_cli(&["doctor"], "").await.assert_exit_code(1).stdout;
    assert_contains_all(&report, &["AWSManagedMachinePoolTemplate lacks the extension fields"]);
    env.control_plane.install_operator_crds().await.unwrap();
    wait_for_template_id(&env, json!(DEMO_TEMPLATE)).await;
    super::patch_crd(&env, &crd).await;
    wait_for_template_id(&env, Value::Null).await;
    env.operator.restart().await.unwrap();
    wait_for_template_id(&env, json!(DEMO_TEMPLATE)).await;

    // The topology controller copies the template's spec, and always adds a bootstrap config.
    let stored = try_create_directly(&env, POOL_TEMPLATE, template.clone(), false).await.unwrap();
    let spec = merge_json(stored["spec"]["template"]["spec"].clone(), json!({"scaling": {"minSize": 1, "maxSize": 5}}));
    env.create(POOL, "web", json!({"metadata": {"labels": {"topology.cluster.x-k8s.io/owned": ""}}, "spec": spec}))
        .await;
    env.create_machine_pool("web", crate::bootstrap::build_config_ref_patch("unused")).await;
    let pool = env.wait_until_up_to_date("web").await;
    assert_eq!(pool["status"]["launchTemplateID"], DEMO_TEMPLATE);
    assert!(!pool["status"].to_string().contains("NoEffect"), "{pool}");
    env.assert_invariants(ExpectedRollouts(0)).await;
}
