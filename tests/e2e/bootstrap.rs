//! User data, and the EKSConfig controller.

use crate::environment::{
    CONTROL_PLANE, EKS_CONFIG, ExpectedRollouts, Kind, POOL, SECRET, TestEnvironment, assert_contains_all,
    build_machine_template_patch, get_condition, wait_until, wait_until_equal,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

fn build_user_data_spec(fragments: Value) -> Value {
    json!({"awsLaunchTemplate": {"userData": fragments}})
}

pub fn build_config_ref_patch(name: &str) -> Value {
    build_machine_template_patch(
        json!({"bootstrap": {"dataSecretName": null, "configRef": EKS_CONFIG.build_reference(name)}}),
    )
}

/// Waits until the bootstrap Secret `name` contains `text`, and returns its user data.
pub async fn wait_for_bootstrap_data(env: &TestEnvironment, name: &str, text: &str) -> String {
    wait_until(&format!("Secret {name} to contain {text:?}"), async || {
        let secret = env.get(SECRET, name).await;
        let data =
            String::from_utf8(BASE64_STANDARD.decode(secret["data"]["value"].as_str().unwrap_or_default()).unwrap())
                .unwrap();
        if data.contains(text) { Ok(data) } else { Err(env.get(EKS_CONFIG, name).await["status"].to_string()) }
    })
    .await
}

async fn wait_for_config_reason(env: &TestEnvironment, name: &str, reason: &str) -> String {
    wait_until_equal("the EKSConfig's Ready reason", json!(reason), async || {
        get_condition(&env.get(EKS_CONFIG, name).await, "Ready")["reason"].clone()
    })
    .await;
    get_condition(&env.get(EKS_CONFIG, name).await, "Ready")["message"].to_string()
}

/// Regression test for report R47.
#[tokio::test]
async fn adding_a_user_data_fragment_causes_one_rollout() {
    let env = TestEnvironment::start().await;
    env.aws.get_default_scope().set_cluster_version("demo", "1.32");
    let toml = "# keep\n[settings.bootstrap-commands.nvme]\ncommands = [[\"apiclient\", \"ephemeral-storage\", \"init\"]]\nmode = \"always\"\n";
    let cases = [
        ("al2023", "AL2023_x86_64_STANDARD", json!({"script": "mount /dev/nvme1n1 /mnt # hunter2"}), "multipart/mixed"),
        ("al2", "AL2_x86_64", json!({"script": "mount /dev/nvme1n1 /mnt"}), "multipart/mixed"),
        ("bottlerocket", "BOTTLEROCKET_x86_64", json!({"bottlerocket": toml}), toml),
        ("windows", "WINDOWS_CORE_2022_x86_64", json!({"script": "Initialize-Disk 1"}), "<powershell>"),
    ];
    for (name, ami_type, ..) in &cases {
        env.create_standalone_pool(name, json!({"amiType": ami_type, "awsLaunchTemplate": {}})).await;
    }
    for (name, _, fragments, _) in &cases {
        env.wait_until_up_to_date(name).await;
        env.patch_pool_spec(name, build_user_data_spec(fragments.clone())).await;
    }
    for (name, ami_type, _, expected) in cases {
        env.wait_until_up_to_date(name).await;
        assert_contains_all(&env.get_user_data(name), &[expected]);
        assert_eq!(
            (&env.get_nodegroup(name)["amiType"], &env.get_launch_template_data(name)["ImageId"]),
            (&json!(ami_type), &Value::Null)
        );
    }
    assert_eq!(env.get_user_data("bottlerocket"), toml);

    assert!(!env.collect_operator_output().await.contains("hunter2"));
    assert_eq!(env.list_successful_requests("CreateNodegroup").len(), 4);
    env.assert_invariants(ExpectedRollouts(4)).await;
}

#[tokio::test]
async fn base64_encoded_script_is_rejected() {
    let env = TestEnvironment::start().await;
    env.create_standalone_pool("al2023", json!({"amiType": "AL2023_x86_64_STANDARD", "awsLaunchTemplate": {}})).await;
    env.wait_until_up_to_date("al2023").await;
    let result = env
        .try_patch_pool_spec(
            "al2023",
            build_user_data_spec(json!({"script": BASE64_STANDARD.encode("#!/bin/bash\nmount /dev/nvme1n1 /mnt\n")})),
        )
        .await;
    assert_contains_all(&result.unwrap_err(), &["userData.script", "base64"]);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

/// Regression test for report R13.
#[tokio::test]
async fn user_data_from_a_secret_is_sent_unchanged() {
    let env = TestEnvironment::start().await;
    let spec = json!({"awsLaunchTemplate": {"ami": {"id": env.get_al2023_image_id()}, "userData": {"secretRef": {"name": "data"}}}});
    env.create_standalone_pool("web", spec).await;
    assert_contains_all(&env.wait_for_up_to_date_reason("web", "WaitingForSecret").await, &["Secret data"]);
    env.apply_secret("data", "#!/bin/bash\n/etc/eks/bootstrap.sh demo --token hunter2\n").await;
    assert_contains_all(&env.wait_until_stalled("web", "UserDataInvalid").await, &["bootstrap.sh"]);
    let data = format!("{}# hunter2\n", env.build_node_config());
    env.apply_secret("data", &data).await;
    env.wait_until_up_to_date("web").await;
    assert_eq!(env.get_user_data("web"), data);

    env.patch(SECRET, "data", json!({"metadata": {"labels": {"touched": "yes"}}})).await;
    env.wait_for_reconciles(2).await;
    env.apply_secret("data", &format!("{data}# more\n")).await;
    env.wait_until_up_to_date_with("web", |status| status["launchTemplateVersion"] == "2").await;
    assert!(!env.collect_operator_output().await.contains("hunter2"));
    env.assert_invariants(ExpectedRollouts(1)).await;
}

/// Regression test for reports R1, R45. The manifest is a CAPA pool as exported by `kubectl get`.
#[tokio::test]
async fn al2023_eksconfig_bootstraps_a_custom_ami() {
    let env = TestEnvironment::start().await;
    let (first_ami, second_ami) = ("ami-0930ab0e58973e126", env.get_al2023_image_id());
    env.aws.get_default_scope().add_image(first_ami, "our-image-1", "x86_64", "111122223333");
    env.aws.get_default_scope().set_service_cidr("demo", None);
    env.create(EKS_CONFIG, "boot", json!({"spec": {"nodeType": "al2023"}})).await;
    wait_for_config_reason(&env, "boot", "WaitingForOwner").await;
    let spec = json!({
        "amiType": "CUSTOM",
        "awsLaunchTemplate": {"ami": {"id": first_ami}, "instanceType": "t3.large", "marketType": "OnDemand", "sshKeyName": "sshkey"},
        "capacityType": "onDemand",
        "eksNodegroupName": "exported",
        "providerIDList": ["aws:///us-east-1a/i-0stale"],
        "roleName": sandbox::aws::NODE_ROLE,
        "scaling": {"minSize": 1, "maxSize": 5},
        "taints": [{"key": "a", "value": "1", "effect": "no-schedule"}],
    });
    env.create(
        POOL,
        "exported",
        json!({"metadata": {"finalizers": ["awsmanagedmachinepools.infrastructure.cluster.x-k8s.io"]}, "spec": spec}),
    )
    .await;
    env.create_machine_pool("exported", build_config_ref_patch("boot")).await;
    assert_contains_all(&wait_for_config_reason(&env, "boot", "WaitingForControlPlane").await, &["service CIDR"]);
    env.wait_for_up_to_date_reason("exported", "WaitingForSecret").await;
    env.aws.get_default_scope().set_service_cidr("demo", Some("fd12:3456:789a::/108"));
    env.wait_until_up_to_date("exported").await;

    let format_node_labels = |image: &str| {
        format!(
            "eks.amazonaws.com/nodegroup-image={image},eks.amazonaws.com/capacityType=ON_DEMAND,eks.amazonaws.com/nodegroup=exported"
        )
    };
    let data = wait_for_bootstrap_data(&env, "boot", &format_node_labels(first_ami)).await;
    assert_contains_all(
        &data,
        &["application/node.eks.aws", "fd12:3456:789a::/108", "--register-with-taints=a=1:NoSchedule"],
    );
    assert!(!data.contains("maxPods") && !data.contains("clusterDNS"));
    assert_eq!(env.get_user_data("exported"), data);
    let secret = env.get(SECRET, "boot").await;
    assert_eq!(
        (&secret["type"], &secret["metadata"]["ownerReferences"][0]["controller"]),
        (&json!("cluster.x-k8s.io/secret"), &json!(true))
    );
    assert_eq!(secret["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"], "demo");
    assert_eq!(env.list_mutation_actions(), ["CreateLaunchTemplate", "CreateNodegroup"]);

    env.patch_pool_spec("exported", json!({"taints": [{"key": "a", "value": "2", "effect": "no-schedule"}]})).await;
    wait_for_bootstrap_data(&env, "boot", "a=2:NoSchedule").await;
    env.wait_until_up_to_date("exported").await;
    assert_eq!(env.list_rollout_requests().len(), 0);

    env.patch_pool_spec("exported", json!({"awsLaunchTemplate": {"ami": {"id": second_ami}}})).await;
    env.wait_until_up_to_date("exported").await;
    assert_eq!(
        env.get_user_data("exported"),
        wait_for_bootstrap_data(&env, "boot", &format_node_labels(&second_ami)).await
    );

    let patch = json!({"spec": {"kubeletExtraArgs": {"v": "2"}}});
    let warnings = env.patch_and_get_warnings(EKS_CONFIG, "boot", patch).await;
    assert_contains_all(&warnings, &["replaces 2 nodes", "bootstrap data"]);
    env.wait_until_up_to_date_with("exported", |status| status["launchTemplateVersion"] == "3").await;
    env.assert_invariants(ExpectedRollouts(2)).await;
}

#[tokio::test]
async fn eksconfig_of_a_machine_is_rendered_once() {
    let env = TestEnvironment::start().await;
    let machine_kind = Kind { group: "cluster.x-k8s.io", version: "v1beta2", name: "Machine" };
    let reference = json!({"apiGroup": POOL.group, "kind": "AWSMachine", "name": "one"});
    let owner = env.create(machine_kind, "one", json!({"spec": {"clusterName": "demo", "bootstrap": {"dataSecretName": ""}, "infrastructureRef": reference}})).await;
    let owned_metadata = json!({"ownerReferences": [{"apiVersion": owner["apiVersion"], "kind": "Machine", "name": "one", "uid": owner["metadata"]["uid"]}]});
    let file = json!({"path": "/etc/token", "contentFrom": {"secret": {"name": "token", "key": "value"}}});
    env.patch(CONTROL_PLANE, "demo-control-plane", json!({"status": {"ready": false}})).await;
    env.create(EKS_CONFIG, "one", json!({"metadata": owned_metadata, "spec": {"nodeType": "al2023", "files": [file]}}))
        .await;
    wait_for_config_reason(&env, "one", "WaitingForControlPlane").await;
    env.patch(CONTROL_PLANE, "demo-control-plane", json!({"status": {"ready": true}})).await;
    assert_contains_all(&wait_for_config_reason(&env, "one", "WaitingForSecret").await, &["token"]);
    env.apply_secret("token", "first").await;
    let data = wait_for_bootstrap_data(&env, "one", "/etc/token").await;
    assert!(!data.contains("eks.amazonaws.com/nodegroup"));
    wait_until_equal("the Machine's ekspool.dev/changed annotation", true, async || {
        env.get(machine_kind, "one").await["metadata"]["annotations"]["ekspool.dev/changed"].is_string()
    })
    .await;
    env.patch(machine_kind, "one", json!({"spec": {"bootstrap": {"dataSecretName": "one"}}})).await;

    env.patch(EKS_CONFIG, "one", json!({"spec": {"files": null}})).await;
    wait_until_equal("status.observedGeneration", json!(2), async || {
        env.get(EKS_CONFIG, "one").await["status"]["observedGeneration"].clone()
    })
    .await;
    assert_eq!(wait_for_bootstrap_data(&env, "one", "").await, data);

    env.create(EKS_CONFIG, "token", json!({"metadata": owned_metadata, "spec": {"nodeType": "al2023"}})).await;
    wait_for_config_reason(&env, "token", "SecretNotOwned").await;
    env.patch(EKS_CONFIG, "one", json!({"spec": {"nodeType": null}})).await;
    wait_until_equal("the CAPA pause annotation", Value::Null, async || {
        env.get(EKS_CONFIG, "one").await["metadata"]["annotations"]["cluster.x-k8s.io/paused"].clone()
    })
    .await;
    env.assert_invariants(ExpectedRollouts(0)).await;
}
