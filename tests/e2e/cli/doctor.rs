use crate::{
    byo::build_byo_template_spec,
    environment::{ControlPlaneMode, EnvironmentOptions, Kind, TestEnvironment, assert_contains_all},
};
use sandbox::{Crds, aws::DEMO_TEMPLATE};
use serde_json::json;

#[tokio::test]
async fn doctor_passes_a_healthy_install_and_reports_each_failure() {
    let mut env =
        TestEnvironment::start_with(EnvironmentOptions::for_control_plane(ControlPlaneMode::Private(Crds::WithCapa)))
            .await;
    env.create_standalone_pool("web", build_byo_template_spec(DEMO_TEMPLATE, 2)).await;
    env.wait_until_up_to_date("web").await;
    let report = env.run_cli(&["doctor"], "").await.assert_exit_code(0).stdout;
    assert_contains_all(
        &report,
        &["installed by CAPA, with ekspool's extension fields", "answered a dry run", "arn:aws:", "allowed for 1 pool"],
    );
    assert_contains_all(
        &report,
        &[
            "unknown Workload cluster demo",
            "config/workload/rbac.yaml",
            "--kubernetes-groups ekspool",
            "ok      Skipped drains",
        ],
    );

    let labels = json!({"cluster.x-k8s.io/provider": "infrastructure-aws"});
    let pod =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "manager", "image": "capa:v2.8.1"}]}});
    let capa = json!({"metadata": {"labels": labels}, "spec": {"selector": {"matchLabels": labels}, "template": pod}});
    env.create(Kind { group: "apps", version: "v1", name: "Deployment" }, "capa", capa).await;
    env.operator.stop().await;
    env.inject_fault("DescribeLaunchTemplateVersions", "AccessDenied", 100);
    let checks = env.run_cli(&["doctor", "-o", "json"], "").await.assert_exit_code(1).parse_json();
    let failed: Vec<_> = checks.as_array().unwrap().iter().filter(|check| check["result"] == "failed").collect();
    assert_eq!(failed.iter().map(|check| &check["check"]).collect::<Vec<_>>(), ["Admission", "CAPA", "Your AWS reads"]);
    assert_contains_all(
        &json!(failed).to_string(),
        &["failed calling webhook", "v2.9", "ec2:DescribeLaunchTemplateVersions"],
    );
}
