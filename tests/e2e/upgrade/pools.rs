//! Brings pools into every state whose stored form an upgrade must understand.

use crate::{
    environment::{IMAGE_OWNER, UpgradeEnvironment, find_condition, get_name},
    fixture::RecordedMutation,
    takeovers,
};
use sandbox::{
    Crds, EKS_CONFIG, MACHINE_POOL, POOL, SECRET,
    aws::{ACCOUNT, DEMO_TEMPLATE, Fault, NODE_ROLE},
    merge_json,
};
use serde_json::{Value, json};

pub const MANAGED_POLICY: &str = "arn:aws:iam::aws:policy/AmazonSSMManagedInstanceCore";
/// Action, node group and error code of the requests that EKS accepts and then fails.
pub const LATE_FAILURES: [(&str, &str, &str); 4] = [
    ("CreateNodegroup", "failed-creation", "NodeCreationFailure"),
    ("UpdateNodegroupVersion", "failed-byo-rollout", "PodEvictionFailure"),
    ("UpdateNodegroupVersion", "failed-managed-rollout", "NodeCreationFailure"),
    ("UpdateNodegroupConfig", "failed-config-update", "InternalFailure"),
];

/// What the simulator's call log does not show.
pub struct AwsHistory {
    /// These precede every mutation of the operator.
    pub out_of_band_mutations: Vec<RecordedMutation>,
    /// Index in the call log from which mutations belong to the rollouts in progress.
    pub first_call_in_progress: usize,
}

pub async fn create_pools(environment: &UpgradeEnvironment, crds: Crds) -> AwsHistory {
    let is_beside_capa = crds == Crds::WithCapa;
    let mut out_of_band_mutations = Vec::new();
    takeovers::create_nodegroup(environment, &mut out_of_band_mutations, "adopted", json!({}));
    if is_beside_capa {
        takeovers::create_capa_resources(environment, &mut out_of_band_mutations);
    }
    for (action, nodegroup_name, code) in LATE_FAILURES {
        let (action, outcome, r#match) = (action.into(), code.into(), Some(nodegroup_name.into()));
        environment.aws.add_fault(Fault { action, outcome, r#match, count: Some(u32::MAX), ..Fault::default() });
    }

    create_template_modes(environment).await;
    create_bootstrapped_pools(environment).await;
    let managed = json!({"awsLaunchTemplate": {"rootVolume": {"size": 40}}});
    for name in ["failed-creation", "failed-managed-rollout", "managed-rollout"] {
        environment.create_standalone_pool(name, managed.clone()).await;
    }
    for name in ["failed-byo-rollout", "byo-rollout"] {
        environment.create_standalone_pool(name, build_byo_template_spec(1)).await;
    }
    environment.create_standalone_pool("failed-config-update", json!({"labels": {"removed": "yes"}})).await;
    if is_beside_capa {
        takeovers::take_over_pools(environment).await;
    }
    for pool in environment.list_objects(POOL).await {
        match get_name(&pool) {
            name @ "failed-creation" => wait_until_stalled(environment, name, "CreateFailed").await,
            name => drop(environment.wait_until_up_to_date(name).await),
        }
    }

    exhaust_update_attempts(environment).await;
    let first_call_in_progress = environment.aws.call_count();
    let larger_volume = json!({"awsLaunchTemplate": {"rootVolume": {"size": 60}}});
    for (name, spec) in [("byo-rollout", build_byo_template_spec(4)), ("managed-rollout", larger_volume)] {
        environment.patch_pool(name, json!({"spec": spec})).await.unwrap();
        environment.wait_for_status(name, "a rollout", |status| status["update"]["state"] == "InProgress").await;
    }
    AwsHistory { out_of_band_mutations, first_call_in_progress }
}

fn build_byo_template_spec(version: i64) -> Value {
    json!({"awsLaunchTemplate": {"id": DEMO_TEMPLATE, "versionNumber": version}})
}

/// A hook with every field that its digest covers.
pub fn build_lifecycle_hook() -> Value {
    json!({
        "name": "drain",
        "lifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
        "heartbeatTimeout": "5m",
        "defaultResult": "CONTINUE",
        "notificationTargetARN": format!("arn:aws:sqs:us-east-1:{ACCOUNT}:drain"),
        "roleARN": format!("arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}"),
    })
}

/// Creates a pool and its MachinePool. `machine` is merged into the MachinePool's machine template.
pub async fn create_owned_pool(environment: &UpgradeEnvironment, name: &str, pool: Value, machine: Value) {
    let spec = json!({"eksNodegroupName": name, "roleName": NODE_ROLE, "scaling": {"minSize": 1, "maxSize": 5}});
    environment.create_object(POOL, name, merge_json(json!({"spec": spec}), pool)).await;
    let base_machine = json!({
        "clusterName": "demo",
        "version": "v1.34.0",
        "bootstrap": {"dataSecretName": ""},
        "infrastructureRef": POOL.build_reference(name),
    });
    let spec = json!({"clusterName": "demo", "replicas": 2, "template": {"spec": merge_json(base_machine, machine)}});
    environment.create_object(MACHINE_POOL, name, json!({"spec": spec})).await;
}

async fn create_template_modes(environment: &UpgradeEnvironment) {
    let taints = json!([{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}]);
    let no_template = json!({
        "scaling": {"minSize": 0},
        "labels": {"team": "web"},
        "taints": taints,
        "additionalTags": {"cost-center": "42"},
        "lifecycleHooks": [build_lifecycle_hook()],
    });
    environment.create_standalone_pool("no-template", no_template).await;
    environment.create_standalone_pool("adopted", json!({"adopt": true})).await;
    create_owned_pool(environment, "byo-template", json!({"spec": build_byo_template_spec(3)}), json!({})).await;

    let template = json!({
        "ami": {"eksLookupType": "AmazonLinux2023"},
        "instanceType": "m7g.large",
        "sshKeyName": "ops",
        "rootVolume": {"size": 50, "type": "gp3", "iops": 4000, "throughput": 250},
        "nonRootVolumes": [{"deviceName": "/dev/xvdb", "size": 100, "encryptionKey": "alias/nodes"}],
        "additionalSecurityGroups": [{"id": environment.aws.get_default_scope().get_network().additional_security_group}],
        "capacityReservationId": "cr-0123456789abcdef0",
        "instanceMetadataOptions": {"httpProtocolIpv6": "enabled"},
        "enclaveOptions": {"enabled": true},
        "privateDnsName": {"hostnameType": "resource-name", "enableResourceNameDnsARecord": true},
        "userData": {"script": "echo ready", "nodeConfig": {"kubelet": {"config": {"maxPods": 50}}}},
    });
    let spec = json!({"awsLaunchTemplate": template, "taints": taints, "additionalTags": {"cost-center": "42"}});
    create_owned_pool(environment, "managed-template", json!({"spec": spec}), json!({})).await;

    for (name, instance_type) in [("image-search-x86", "m5.large"), ("image-search-arm", "m7g.large")] {
        let template = json!({
            "instanceType": instance_type,
            "imageLookupOrg": IMAGE_OWNER,
            "imageLookupFormat": "baked-{{.BaseOS}}-{{.K8sVersion}}-*",
            "imageLookupBaseOS": "al2023",
            "capacityReservationPreference": "None",
        });
        environment.create_standalone_pool(name, json!({"awsLaunchTemplate": template})).await;
    }
    let owned_role = json!({
        "roleName": null,
        "rolePath": "/nodes/",
        "rolePermissionsBoundary": MANAGED_POLICY,
        "roleAdditionalPolicies": [MANAGED_POLICY],
    });
    environment.create_standalone_pool("owned-role", owned_role).await;
}

async fn create_bootstrapped_pools(environment: &UpgradeEnvironment) {
    let secret = json!({"stringData": {"value": "#!/bin/bash\necho ready\n"}});
    environment.create_object(SECRET, "script", secret).await;
    let user_data = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n\
                     --B\nContent-Type: text/x-shellscript\n\n#!/bin/bash\necho ready\n--B--\n";
    environment.create_object(SECRET, "user-data", json!({"stringData": {"value": user_data}})).await;
    let template = json!({"userData": {"secretRef": {"name": "user-data"}}});
    environment.create_standalone_pool("secret-user-data", json!({"awsLaunchTemplate": template})).await;

    let file = json!({"path": "/usr/local/bin/ready", "contentFrom": {"secret": {"name": "script", "key": "value"}}});
    let config = json!({"nodeType": "al2023", "files": [file], "kubeletExtraArgs": {"max-pods": "50"}});
    environment.create_object(EKS_CONFIG, "eks-config", json!({"spec": config})).await;
    let spec = json!({
        "awsLaunchTemplate": {"ami": {"eksLookupType": "AmazonLinux2023"}},
        "taints": [{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}],
    });
    let machine = json!({"bootstrap": {"dataSecretName": null, "configRef": EKS_CONFIG.build_reference("eks-config")}});
    create_owned_pool(environment, "eks-config", json!({"spec": spec}), machine).await;
}

async fn exhaust_update_attempts(environment: &UpgradeEnvironment) {
    let config_edit = json!({
        "scaling": {"minSize": 2, "maxSize": 6, "desiredSize": 3},
        "labels": {"removed": null, "added": "yes"},
        "taints": [{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}],
        "updateConfig": {"maxUnavailable": 2},
        "nodeRepairConfig": {"enabled": true},
    });
    let edits = [
        ("failed-byo-rollout", build_byo_template_spec(2)),
        ("failed-managed-rollout", json!({"awsLaunchTemplate": {"rootVolume": {"size": 50}}})),
        ("failed-config-update", config_edit),
    ];
    for (name, spec) in &edits {
        environment.patch_pool(name, json!({"spec": spec})).await.unwrap();
    }
    for (name, _) in edits {
        wait_until_stalled(environment, name, "UpdateFailed").await;
    }
}

async fn wait_until_stalled(environment: &UpgradeEnvironment, name: &str, reason: &str) {
    let is_stalled = |status: &Value| {
        environment.aws.get_default_scope().complete_operations();
        find_condition(status, "Stalled")["reason"] == reason
    };
    environment.wait_for_status(name, reason, is_stalled).await;
}
