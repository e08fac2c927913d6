//! Rolling upgrades from the released binary, which `make upgrade-test` builds and names in `PREVIOUS_RELEASE`.

#[path = "../../stored_state/environment.rs"]
mod environment;
#[path = "../../stored_state/fixture.rs"]
mod fixture;
#[path = "../../stored_state/invariants.rs"]
mod invariants;
mod pools;
mod record;
mod takeovers;
#[path = "../../stored_state/tokens.rs"]
mod tokens;

use environment::{CURRENT_BINARY, UpgradeEnvironment, wait_until};
use invariants::{StoredState, assert_only_tag_added, finish_rollouts, wait_for_reconciles};
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
};
use sandbox::{CRD, CommandOutput, Crds, Operator};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

const POOL_CRD: &str = "awsmanagedmachinepools.infrastructure.cluster.x-k8s.io";
const IMMUTABLE_ID_RULE: &str = "self.id == oldSelf.id";

fn get_previous_binary() -> PathBuf {
    std::env::var_os("PREVIOUS_RELEASE").expect("PREVIOUS_RELEASE is unset: run `make upgrade-test`").into()
}

#[tokio::test]
async fn rolling_upgrade_and_rollback_beside_capa() {
    upgrade_and_roll_back(Crds::WithCapa).await;
}

#[tokio::test]
async fn rolling_upgrade_and_rollback_on_own_crds() {
    upgrade_and_roll_back(Crds::Parents).await;
}

#[tokio::test]
async fn the_pinned_token_inputs_are_those_of_the_previous_release() {
    tokens::assert_token_inputs(&get_previous_binary()).await;
}

async fn upgrade_and_roll_back(crds: Crds) {
    let previous_binary = get_previous_binary();
    // Every replica starts through this link, so retargeting it is like changing the image of a Deployment.
    let link_directory = tempfile::tempdir().unwrap();
    let binary_link = link_directory.path().join("ekspool");
    symlink(&previous_binary, &binary_link).unwrap();
    let environment = UpgradeEnvironment::start(crds, &binary_link).await;
    let leader = environment.start_operator().await;
    let standby = leader.start_replica().await.unwrap();
    let history = pools::create_pools(&environment, crds).await;
    wait_for_reconciles(&environment).await;
    if crds == Crds::WithCapa && std::env::var_os("EKSPOOL_UPDATE").is_some() {
        record::record_fixtures(&environment, history).await;
    }
    environment.publish_newer_images();
    let before_upgrade = StoredState::read(&environment).await;
    let first_call_index = environment.aws.call_count();
    assert!(has_immutable_id_rule(&environment).await);

    let replicas = replace_replicas(&environment, [leader, standby], &binary_link, CURRENT_BINARY.as_ref()).await;
    assert_only_tag_added(&environment, first_call_index).await;
    before_upgrade.assert_preserved(&environment).await;
    wait_until("the operator to remove the rule on id", async || {
        if has_immutable_id_rule(&environment).await { Err(IMMUTABLE_ID_RULE) } else { Ok(()) }
    })
    .await;
    assert_crds_match_fresh_install(&environment, crds).await;
    let edit = json!({"spec": {"awsLaunchTemplate": {"id": "lt-0123456789abcdef0"}}});
    let rejection = environment.patch_pool("byo-template", edit).await.unwrap_err().to_string();
    assert!(rejection.contains("admission webhook") && rejection.contains("awsLaunchTemplate.id"), "{rejection}");
    finish_rollouts(&environment).await;
    wait_for_reconciles(&environment).await;

    let before_rollback = StoredState::read(&environment).await;
    let _replicas = replace_replicas(&environment, replicas, &binary_link, &previous_binary).await;
    assert_only_tag_added(&environment, first_call_index).await;
    before_rollback.assert_preserved(&environment).await;
}

/// A Deployment's rolling update with `maxSurge: 1` and `maxUnavailable: 0`. Admission reaches the oldest replica.
async fn replace_replicas(
    environment: &UpgradeEnvironment,
    replicas: [Operator; 2],
    binary_link: &Path,
    binary: &Path,
) -> [Operator; 2] {
    std::fs::remove_file(binary_link).unwrap();
    symlink(binary, binary_link).unwrap();
    let replace_replica = async |mut outgoing: Operator| {
        run_ekspool(environment, binary, &["crds", "install"]).await;
        let incoming = outgoing.start_replica().await.unwrap();
        wait_for_reconciles(environment).await;
        assert!(outgoing.stop().await.success(), "{}", outgoing.read_log());
        incoming
    };
    let [first, second] = replicas;
    let replicas = [replace_replica(first).await, replace_replica(second).await];
    wait_for_reconciles(environment).await;
    replicas
}

/// Runs `binary` as the shipped ServiceAccount, and returns its standard output.
pub async fn run_ekspool(environment: &UpgradeEnvironment, binary: &Path, args: &[&str]) -> String {
    let mut command = Command::new(binary);
    command.env_clear().env("KUBECONFIG", environment.control_plane.operator_kubeconfig()).args(args);
    CommandOutput::run_command(command, "").await.unwrap().into_stdout().unwrap()
}

fn get_crd_api(environment: &UpgradeEnvironment) -> Api<DynamicObject> {
    Api::all_with(environment.client.clone(), &CRD.to_api_resource())
}

async fn has_immutable_id_rule(environment: &UpgradeEnvironment) -> bool {
    get_crd_api(environment).get(POOL_CRD).await.unwrap().data.to_string().contains(IMMUTABLE_ID_RULE)
}

/// Writing the unextended definitions again must change nothing: no element of the previous release is left.
async fn assert_crds_match_fresh_install(environment: &UpgradeEnvironment, crds: Crds) {
    let definitions = if crds == Crds::WithCapa {
        environment.control_plane.capa_crds()
    } else {
        let printed = run_ekspool(environment, CURRENT_BINARY.as_ref(), &["crds", "print"]).await;
        serde_yaml::Deserializer::from_str(&printed).map(|document| Value::deserialize(document).unwrap()).collect()
    };
    let api = get_crd_api(environment);
    for definition in &definitions {
        let name = environment::get_name(definition);
        let upgraded = api.get(name).await.unwrap().data["spec"].take();
        let patch = Patch::Merge(json!({"spec": {"versions": definition["spec"]["versions"]}}));
        let fresh = api.patch(name, &PatchParams::default().dry_run(), &patch).await.unwrap().data["spec"].take();
        assert!(upgraded == fresh, "CRD {name} differs from a fresh install: {}", json_patch::diff(&fresh, &upgraded));
    }
}
