//! What the workflows install and publish.

use super::environment::ChartEnvironment;
use crate::environment::{assert_contains_all, cli::run_command};
use sandbox::{Crds, OPERATOR_NAMESPACE, aws::OPERATOR_KEY, find_tool, get_repository_root};
use serde_json::Value;
use std::{fs, os::unix::fs::symlink, path::Path};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn read_workflow_step(workflow: &str, job: &str, step_name: &str) -> String {
    let text = fs::read_to_string(get_repository_root().join(".github/workflows").join(workflow)).unwrap();
    let workflow: Value = serde_yaml::from_str(&text).unwrap();
    let steps = workflow["jobs"][job]["steps"].as_array().unwrap();
    steps.iter().find(|step| step["name"] == step_name).unwrap()["run"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn install_step_of_the_e2e_workflow_gives_a_working_operator() {
    let env = ChartEnvironment::start(Crds::None).await;
    let checkout = tempfile::tempdir().unwrap();
    fs::create_dir_all(checkout.path().join(".tools/bin")).unwrap();
    symlink(find_tool("helm").unwrap(), checkout.path().join(".tools/bin/helm")).unwrap();
    symlink(get_repository_root().join("config"), checkout.path().join("config")).unwrap();
    let mut step = env.build_command(Path::new("/bin/bash"));
    step.args(["-e", "-c", &read_workflow_step("e2e.yml", "live", "Install the chart")]).current_dir(&checkout);
    step.env("AWS_ACCESS_KEY_ID", OPERATOR_KEY).env("AWS_SESSION_TOKEN", "token");
    run_command(&mut step, "").await.assert_exit_code(0);

    env.create_pool("default", "web").await;
    env.assert_nodegroups_are_kept(1);
}

#[tokio::test]
async fn release_checks_its_versions_and_its_manifest_applies_to_an_empty_cluster() {
    let env = ChartEnvironment::start(Crds::None).await;
    let script = get_repository_root().join("hack/release.sh");
    let run_script = async |args: [&str; 2]| run_command(env.build_command(&script).args(args), "").await;
    run_script(["check", VERSION]).await.assert_exit_code(0);
    let errors = run_script(["check", "99.0.0"]).await.assert_exit_code(1).stderr;
    assert_contains_all(&errors, &["Cargo.toml", "'version: 99.0.0'", "'appVersion: 99.0.0'"]);

    let manifest = run_script(["manifest", "example.com/ekspool"]).await.assert_exit_code(0).stdout;
    assert_contains_all(&manifest, &[&format!("image: example.com/ekspool:{VERSION}")]);
    env.try_kubectl("apply -f -", &manifest).await.into_stdout().unwrap();
    env.wait_for_rollout("ekspool").await;
    env.run_cli(&format!("doctor -n {OPERATOR_NAMESPACE}")).await.assert_exit_code(0);
}

/// `cargo install --git URL` fails if several packages of the repository have binaries.
#[test]
fn only_the_operator_package_has_a_binary() {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(get_repository_root());
    let metadata: Value = serde_json::from_slice(&cargo.output().unwrap().stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    let targets = packages.iter().flat_map(|package| package["targets"].as_array().unwrap());
    let binaries: Vec<_> = targets.filter(|target| target["kind"][0] == "bin").map(|target| &target["name"]).collect();
    assert_eq!(binaries, ["ekspool"]);
}
