//! The chart value `capa.exemptManagedPools`, with the RBAC that the chart renders for it.

use super::mock_webhooks::{MUTATING_CONFIGURATION, MockWebhooks, VALIDATING_CONFIGURATION, get_capa_pool_crd};
use crate::environment::{
    EKSPOOL, POOL, assert_contains_all,
    cli::{build_isolated_command, run_command},
    wait_until, wait_until_equal,
};
use sandbox::{
    ControlPlane, ControlPlaneOptions, Crds, OPERATOR_NAMESPACE, Operator, OperatorOptions,
    aws::{SimConfig, Simulator},
    get_repository_root,
};
use serde_json::{Value, json};

async fn run_kubectl(control_plane: &ControlPlane, args: &[&str], stdin: &str) -> Result<String, String> {
    let output = control_plane.run_kubectl(&[args, &["--namespace=default"]].concat(), stdin).await.unwrap();
    output.into_stdout().map_err(|error| error.to_string())
}

/// Applies the RBAC that `helm upgrade` would, and returns whether it names CAPA's configurations.
async fn apply_chart_rbac(control_plane: &ControlPlane, is_exempting: bool) -> bool {
    let chart = get_repository_root().join("config/chart").display().to_string();
    let value = format!("--set=capa.exemptManagedPools={is_exempting}");
    let command = ["template", "ekspool", &chart, &value, "--namespace", OPERATOR_NAMESPACE];
    let flags = ["--dry-run=server", "--take-ownership", "--show-only=templates/rbac.yaml"];
    let rbac = control_plane.run_helm(&[&command[..], &flags].concat()).await.unwrap().into_stdout().unwrap();
    control_plane.run_kubectl(&["apply", "--filename=-"], &rbac).await.unwrap().into_stdout().unwrap();
    rbac.contains("capa-validating-webhook-configuration")
}

/// Waits until, in both configurations, the pool webhook has `pool_selector` and the other one has `other_selector`.
async fn wait_for_selectors(control_plane: &ControlPlane, pool_selector: &Value, other_selector: &Value) {
    for name in [MUTATING_CONFIGURATION, VALIDATING_CONFIGURATION] {
        wait_until_equal(name, [pool_selector.clone(), other_selector.clone()], async || {
            let text = run_kubectl(control_plane, &["get", name, "--output=json"], "").await.unwrap();
            let configuration: Value = serde_json::from_str(&text).unwrap();
            [0, 1].map(|index| configuration["webhooks"][index]["objectSelector"].clone())
        })
        .await;
    }
}

/// The commands that `ekspool doctor` prints to remove an exemption that no installation requests.
async fn list_removal_commands(control_plane: &ControlPlane, aws: &Simulator) -> Vec<String> {
    let mut doctor = build_isolated_command(EKSPOOL, &aws.endpoint());
    doctor.env("KUBECONFIG", control_plane.admin_kubeconfig()).args(["doctor", "-o", "json"]);
    let checks = run_command(&mut doctor, "").await.parse_json();
    let check = checks.as_array().unwrap().iter().find(|check| check["check"] == "Exemption from CAPA's webhooks");
    check.map_or_else(Vec::new, |check| serde_json::from_value(check["commands"].clone()).unwrap())
}

#[tokio::test]
async fn exemption_survives_a_capa_upgrade_and_is_removed_when_disabled() {
    let options =
        ControlPlaneOptions { crds: Crds::WithCapa, ekspool: EKSPOOL.into(), simulate_machine_pool_controller: false };
    let control_plane = &ControlPlane::start(options).unwrap();
    let aws = Simulator::start(SimConfig::default()).await.unwrap();
    let start_operator = async |args: &[&str]| {
        let args = args.iter().map(ToString::to_string).collect();
        Operator::start(control_plane, OperatorOptions { args, ..OperatorOptions::new(aws.endpoint()) }).await
    };
    let edit_subnets = async |name: &str| {
        let patch = json!({"spec": {"subnetIDs": ["subnet-0123456789abcdef0"]}}).to_string();
        run_kubectl(control_plane, &["patch", "awsmmp", name, "--type=merge", "--dry-run=server", "-p", &patch], "")
            .await
    };
    let wait_for_rejection = async |name: &str| {
        let error = wait_until("CAPA's rejection", async || edit_subnets(name).await.err().ok_or(name)).await;
        assert_contains_all(&error, &["spec.subnetIDs: field is immutable"]);
    };
    for (name, label) in [("managed", "true"), ("declined", "false")] {
        let pool = POOL.build_object(name, json!({"metadata": {"labels": {"ekspool.dev/managed": label}}, "spec": {}}));
        run_kubectl(control_plane, &["create", "--filename=-"], &pool.to_string()).await.unwrap();
    }
    let existing_term = json!({"key": "example.com/skip", "operator": "DoesNotExist"});
    let exemption_term = json!({"key": "ekspool.dev/managed", "operator": "NotIn", "values": ["true"]});
    let original = json!({"matchExpressions": [existing_term]});
    let exempting = json!({"matchExpressions": [existing_term, exemption_term]});
    let capa = MockWebhooks::start(&get_capa_pool_crd(control_plane)).await;
    capa.register(control_plane, POOL.version, original.clone()).await;
    wait_for_rejection("managed").await;

    let error = start_operator(&["--exempt-managed-pools"]).await.err().unwrap();
    assert_contains_all(&format!("{error:#}"), &["--exempt-managed-pools requires", "capa.exemptManagedPools"]);

    assert!(apply_chart_rbac(control_plane, true).await);
    let mut operator = start_operator(&["--exempt-managed-pools"]).await.unwrap();
    wait_for_selectors(control_plane, &exempting, &original).await;
    capa.register(control_plane, POOL.version, original.clone()).await;
    wait_for_selectors(control_plane, &exempting, &original).await;
    wait_for_rejection("declined").await;
    wait_until("the edit of a managed pool", async || edit_subnets("managed").await).await;
    assert!(list_removal_commands(control_plane, &aws).await.is_empty());

    // After an uninstall, doctor's command cleans the first configuration. The next operator cleans the second.
    operator.stop().await;
    drop(operator);
    let commands = list_removal_commands(control_plane, &aws).await;
    assert_eq!(commands.len(), 2);
    let args: Vec<&str> = commands[0].splitn(7, ' ').skip(1).map(|word| word.trim_matches('\'')).collect();
    run_kubectl(control_plane, &args, "").await.unwrap();
    assert!(apply_chart_rbac(control_plane, false).await, "the operator needs the rule to remove the selector");
    let _operator = start_operator(&[]).await.unwrap();
    wait_for_selectors(control_plane, &original, &original).await;
    wait_for_rejection("managed").await;
    assert!(!apply_chart_rbac(control_plane, false).await);
}
