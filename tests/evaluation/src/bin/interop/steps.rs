//! The steps of the scenario, in execution order.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use evaluation::{
    CAPA_KEY, MANAGED_LABEL, build_managed_template_spec, get_condition, get_recommended_ami, is_condition_true,
};
use sandbox::aws::{Call, DEMO_TEMPLATE, OPERATOR_KEY};
use sandbox::{CRD, EKS_CONFIG, Kind, MACHINE_POOL, NODEADM_CONFIG, POOL, SECRET};
use serde_json::{Value, json};

use crate::environment::{FIXTURE, InteropEnvironment, ensure_no_calls};

pub const NO_TEMPLATE: &str = "no-template";
const PINNED: &str = "pinned-ami";
const LOOKED_UP: &str = "looked-up-ami";
const RENDERED: &str = "rendered-bootstrap";
const UNCLAIMED: &str = "unclaimed";
const BYO: &str = "own-template";
const AL2023: &str = "al2023-config";

const TAKEN_OVER: [&str; 4] = [LOOKED_UP, NO_TEMPLATE, PINNED, RENDERED];
const CAPA_POOLS: [&str; 5] = [LOOKED_UP, NO_TEMPLATE, PINNED, RENDERED, UNCLAIMED];

pub async fn create_capa_pools(environment: &InteropEnvironment) -> Result<()> {
    let pinned = build_managed_template_spec(json!({"id": get_recommended_ami(&environment.aws.get_default_scope())?}));
    environment.objects.create(&FIXTURE.build_bootstrap_secret(PINNED)).await?;
    environment.add_pool(NO_TEMPLATE, json!({}), build_empty_bootstrap()).await?;
    environment.add_pool(UNCLAIMED, json!({}), build_empty_bootstrap()).await?;
    environment.add_pool(PINNED, pinned.clone(), json!({"dataSecretName": PINNED})).await?;
    environment
        .add_pool(
            LOOKED_UP,
            build_managed_template_spec(json!({})),
            create_bootstrap_config(environment, EKS_CONFIG, LOOKED_UP, json!({})).await?,
        )
        .await?;
    environment
        .add_pool(RENDERED, pinned, create_bootstrap_config(environment, NODEADM_CONFIG, RENDERED, json!({})).await?)
        .await?;
    for name in CAPA_POOLS {
        environment.wait_until_running(name).await?;
    }
    // Wait for CAPA's remaining mutations, so that the next step does not count them.
    while !environment.observe_mutations_since(environment.aws.call_count()).await.is_empty() {
        ensure!(environment.aws.call_count() < 1000, "CAPA did not reach steady state within 1000 AWS calls");
    }
    Ok(())
}

pub async fn install_operator(environment: &mut InteropEnvironment) -> Result<()> {
    let (before, call_index) = (get_capa_pools(environment).await?, environment.aws.call_count());
    environment.install_operator().await?;
    ensure_no_calls(environment.observe_mutations_since(call_index).await)?;
    for (before, after) in before.iter().zip(get_capa_pools(environment).await?) {
        ensure!(*before == after, "a pool changed from\n{before}\nto\n{after}");
    }
    Ok(())
}

pub async fn take_over_pools(environment: &InteropEnvironment) -> Result<()> {
    let call_index = environment.aws.call_count();
    environment.aws.get_default_scope().publish_amis();
    for name in TAKEN_OVER {
        set_managed_label(environment, name, true).await?;
    }
    for name in TAKEN_OVER {
        ensure!(
            is_condition_true(&environment.wait_until_up_to_date(name).await?, "Paused"),
            "CAPA has not set Paused=True on pool {name}"
        );
    }
    let is_ownership_tag = |call: &Call| {
        ["TagResource", "CreateTags"].contains(&call.action.as_str()) && request_contains(call, "ekspool.dev/owner")
    };
    ensure_no_calls(
        environment.observe_mutations_since(call_index).await.into_iter().filter(|call| !is_ownership_tag(call)),
    )?;
    scale_and_wait_for_call(environment, PINNED, 3, OPERATOR_KEY).await?;
    environment.wait_until_up_to_date(PINNED).await.map(drop)
}

pub async fn hand_back_pool(environment: &InteropEnvironment) -> Result<()> {
    let call_index = environment.aws.call_count();
    set_managed_label(environment, PINNED, false).await?;
    environment.wait_for_call(CAPA_KEY, "DescribeNodegroup", PINNED, call_index).await?;
    scale_and_wait_for_call(environment, PINNED, 4, CAPA_KEY).await?;
    let replaces_nodes = |call: &Call| call.action.contains("Version");
    ensure_no_calls(environment.observe_mutations_since(call_index).await.into_iter().filter(replaces_nodes))?;
    let pool = environment.get(POOL, PINNED).await?;
    ensure!(
        is_condition_true(&pool, "Ready") && get_condition(&pool, "UpToDate").is_null(),
        "expected Ready=True and no UpToDate condition on pool {PINNED}, but its status is {}",
        pool["status"]
    );
    Ok(())
}

pub async fn check_hand_back_rejected(environment: &InteropEnvironment) -> Result<()> {
    let call_index = environment.aws.call_count();
    set_managed_label(environment, LOOKED_UP, false).await?;
    environment
        .wait_for_object(POOL, LOOKED_UP, "stalled", |pool| {
            get_condition(pool, "Stalled")["reason"] == "HandBackRefused"
        })
        .await?;
    set_managed_label(environment, LOOKED_UP, true).await?;
    environment.wait_until_up_to_date(LOOKED_UP).await?;
    ensure_no_calls(environment.observe_mutations_since(call_index).await)
}

pub async fn create_managed_pools(environment: &mut InteropEnvironment) -> Result<()> {
    let start_index = environment.aws.call_count();
    let byo = json!({"awsLaunchTemplate": {"id": DEMO_TEMPLATE, "versionNumber": 3}});
    environment.add_pool(BYO, byo, build_empty_bootstrap()).await?;
    let mut spec = build_managed_template_spec(json!({"eksLookupType": "AmazonLinux2023"}));
    spec["rollout"] = json!({"amiUpdates": "Manual"});
    environment
        .add_pool(
            AL2023,
            spec,
            create_bootstrap_config(environment, EKS_CONFIG, AL2023, json!({"nodeType": "al2023"})).await?,
        )
        .await?;
    for name in [BYO, AL2023] {
        environment.wait_until_running(name).await?;
        environment.wait_until_up_to_date(name).await?;
    }
    let secret = environment.get(SECRET, AL2023).await?;
    let user_data =
        BASE64_STANDARD.decode(secret["data"]["value"].as_str().context("the bootstrap Secret has no data.value")?)?;
    ensure!(String::from_utf8(user_data)?.contains("kind: NodeConfig"), "Secret {AL2023} contains no NodeConfig");

    // A restart makes CAPA reconcile every object, as its resync would.
    let restart_index = environment.aws.call_count();
    environment.capa.restart(&[]).await?;
    environment.wait_for_call(CAPA_KEY, "DescribeNodegroup", UNCLAIMED, restart_index).await?;
    ensure_no_calls(
        environment.observe_mutations_since(restart_index).await.into_iter().filter(|call| call.access_key != CAPA_KEY),
    )?;
    ensure!(
        is_condition_true(&environment.get(EKS_CONFIG, AL2023).await?, "Paused"),
        "CAPA has not set Paused=True on EKSConfig {AL2023}"
    );
    ensure!(environment.get(SECRET, AL2023).await? == secret, "Secret {AL2023} was modified");
    let managed_names = [BYO, AL2023, DEMO_TEMPLATE, NO_TEMPLATE, LOOKED_UP, RENDERED];
    let is_capa_call_on_managed_resource =
        |call: &Call| call.access_key == CAPA_KEY && managed_names.iter().any(|name| request_contains(call, name));
    ensure_no_calls(environment.aws.list_calls_since(start_index).into_iter().filter(is_capa_call_on_managed_resource))
}

pub async fn reapply_crds(environment: &InteropEnvironment) -> Result<()> {
    let call_index = environment.aws.call_count();
    let objects = [(POOL, BYO), (POOL, AL2023), (EKS_CONFIG, AL2023)];
    let mut specs = Vec::new();
    for (kind, name) in objects {
        specs.push(environment.get(kind, name).await?["spec"].take());
    }
    for crd in &environment.capa.components.crds {
        // clusterctl uses a merge patch, and GitOps tools use server-side apply.
        environment
            .objects
            .merge_patch(CRD, "", crd["metadata"]["name"].as_str().unwrap_or_default(), crd.clone())
            .await?;
        environment.objects.apply(crd.clone()).await?;
    }
    ensure_no_calls(environment.observe_mutations_since(call_index).await)?;
    for ((kind, name), spec) in objects.into_iter().zip(specs) {
        // A pruned field is erased permanently by the object's next write.
        let written =
            environment.merge_patch(kind, name, json!({"metadata": {"labels": {"written": "again"}}})).await?;
        ensure!(written["spec"] == spec, "the spec of {name} changed from {spec} to {}", written["spec"]);
    }
    environment.merge_patch(POOL, BYO, json!({"spec": {"awsLaunchTemplate": {"versionNumber": 4}}})).await?;
    environment
        .wait_for_object(POOL, BYO, "on version 4", |pool| pool["status"]["launchTemplateVersion"] == "4")
        .await?;
    let actions: Vec<_> =
        environment.observe_mutations_since(call_index).await.into_iter().map(|call| call.action).collect();
    ensure!(actions == ["UpdateNodegroupVersion"], "expected one UpdateNodegroupVersion call, got {actions:?}");
    Ok(())
}

pub async fn delete_machine_pool(environment: &InteropEnvironment) -> Result<()> {
    let call_index = environment.aws.call_count();
    environment.objects.delete(MACHINE_POOL, FIXTURE.namespace, BYO).await?;
    environment.wait_for_object(MACHINE_POOL, BYO, "deleted", Value::is_null).await?;
    let actions: Vec<_> =
        environment.observe_mutations_since(call_index).await.into_iter().map(|call| call.action).collect();
    ensure!(actions == ["DeleteNodegroup"], "expected one DeleteNodegroup call, got {actions:?}");
    Ok(())
}

pub async fn edit_during_outage(environment: &mut InteropEnvironment) -> Result<()> {
    environment.operator.as_mut().context("the operator is not installed")?.kill();
    let edit = json!({"spec": {"labels": {"edited": "during-outage"}}});
    for name in [UNCLAIMED, PINNED] {
        let call_index = environment.aws.call_count();
        environment.merge_patch(POOL, name, edit.clone()).await?;
        environment.wait_for_call(CAPA_KEY, "UpdateNodegroupConfig", name, call_index).await?;
    }
    ensure!(
        environment.merge_patch(POOL, NO_TEMPLATE, edit).await.is_err(),
        "an edit of managed pool {NO_TEMPLATE} was admitted while the webhook was down"
    );
    Ok(())
}

fn build_empty_bootstrap() -> Value {
    json!({"dataSecretName": ""})
}

/// Creates a bootstrap config, and returns the MachinePool `bootstrap` value that references it.
async fn create_bootstrap_config(
    environment: &InteropEnvironment,
    kind: Kind,
    name: &str,
    spec: Value,
) -> Result<Value> {
    environment.objects.create(&kind.build_namespaced_object(FIXTURE.namespace, name, json!({"spec": spec}))).await?;
    Ok(json!({"configRef": kind.build_reference(name)}))
}

pub async fn set_managed_label(environment: &InteropEnvironment, name: &str, is_managed: bool) -> Result<()> {
    environment
        .merge_patch(POOL, name, json!({"metadata": {"labels": {MANAGED_LABEL: is_managed.to_string()}}}))
        .await
        .map(drop)
}

/// Scales the MachinePool, and waits for the AWS call signed with `access_key`, which identifies the controller.
async fn scale_and_wait_for_call(
    environment: &InteropEnvironment,
    name: &str,
    replicas: u32,
    access_key: &str,
) -> Result<()> {
    let call_index = environment.aws.call_count();
    environment.merge_patch(MACHINE_POOL, name, json!({"spec": {"replicas": replicas}})).await?;
    environment.wait_for_call(access_key, "UpdateNodegroupConfig", name, call_index).await
}

async fn get_capa_pools(environment: &InteropEnvironment) -> Result<Vec<Value>> {
    futures::future::try_join_all(CAPA_POOLS.map(|name| environment.get(POOL, name))).await
}

pub fn request_contains(call: &Call, text: &str) -> bool {
    call.request.to_string().contains(text)
}
