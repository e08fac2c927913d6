//! Pins the input of each idempotency token, so that a request which one release sent and the next one repeats is
//! not applied twice. `make upgrade-test` runs the same assertions against the released binary.

use crate::environment::UpgradeEnvironment;
use base64::{Engine, prelude::BASE64_STANDARD};
use sandbox::{
    Crds,
    aws::{ACCOUNT, NODE_ROLE},
};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use std::path::Path;

const RELEASE_PARAMETER: &str =
    "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/release_version";

pub async fn assert_token_inputs(binary: &Path) {
    let environment = UpgradeEnvironment::start(Crds::Parents, binary).await;
    let _operator = environment.start_operator().await;
    let pool = assert_creation_token(&environment).await;
    assert_config_update_token(&environment, &pool).await;
    assert_template_and_rollout_tokens(&environment).await;
}

/// `input` has no null or empty field, because those are omitted before hashing.
fn compute_token(pool: &Value, input: Value) -> String {
    compute_json_sha256(json!([pool["metadata"]["uid"], input]))[..36].to_owned()
}

fn compute_json_sha256(mut value: Value) -> String {
    value.sort_all_objects();
    compute_sha256(value.to_string())
}

fn compute_sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn find_last_request(environment: &UpgradeEnvironment, action: &str) -> Value {
    let call = environment.aws.list_calls().into_iter().rfind(|call| call.action == action);
    call.unwrap_or_else(|| panic!("{action} was not called")).request
}

fn get_release(environment: &UpgradeEnvironment) -> Value {
    environment.call_aws("ssm", "GetParameter", json!({"Name": RELEASE_PARAMETER}))["Parameter"]["Value"].take()
}

fn get_private_subnet(environment: &UpgradeEnvironment) -> String {
    environment.aws.get_default_scope().get_network().subnets.into_iter().find(|subnet| !subnet.public).unwrap().id
}

async fn assert_creation_token(environment: &UpgradeEnvironment) -> Value {
    let (release, subnet) = (get_release(environment), get_private_subnet(environment));
    let security_group = environment.aws.get_default_scope().get_network().node_security_group;
    let spec = json!({
        "amiVersion": release,
        "subnetIDs": [subnet],
        "instanceTypes": ["m5.large"],
        "capacityType": "spot",
        "diskSize": 30,
        "remoteAccess": {"sshKeyName": "ops", "sourceSecurityGroups": [security_group]},
        "labels": {"removed": "yes"},
        "taints": [{"key": "removed", "value": "yes", "effect": "NoExecute"}],
        "updateConfig": {"maxUnavailable": 2},
        "nodeRepairConfig": {"enabled": true},
    });
    environment.create_standalone_pool("no-template", spec).await;
    let pool = environment.wait_until_up_to_date("no-template").await;
    let request = find_last_request(environment, "CreateNodegroup");
    let nodegroup = json!({
        "ami_type": "AL2023_x86_64_STANDARD",
        "version": "1.34",
        "release": release,
        "shape": {
            "subnets": [subnet],
            "role_arn": format!("arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}"),
            "instance_types": ["m5.large"],
            "capacity_type": "spot",
            "disk_size": 30,
            "ssh": {"key": "ops", "sources": [security_group]},
        },
        "settings": {
            "sizes": {"min": 1, "max": 5, "desired": 2},
            "labels": {"removed": "yes"},
            "taints": [{"key": "removed", "value": "yes", "effect": "NoExecute"}],
            "update": {"maxUnavailable": 2, "updateStrategy": "DEFAULT"},
            "repair": {"enabled": true},
        },
        // The management cluster tag is sent but not hashed, because the released version does not have it.
        "tags": {"ekspool.dev/owner": "production/no-template", "kubernetes.io/cluster/demo": "owned"},
    });
    // The second item is the ARN of an earlier node group of the pool.
    assert_eq!(request["clientRequestToken"], compute_token(&pool, json!([nodegroup, null])), "{request}");
    pool
}

async fn assert_config_update_token(environment: &UpgradeEnvironment, pool: &Value) {
    let spec = json!({
        "scaling": {"minSize": 2, "maxSize": 6, "desiredSize": 3},
        "labels": {"removed": null, "added": "yes"},
        "taints": [{"key": "added", "value": "yes", "effect": "PreferNoSchedule"}],
        "updateConfig": {"maxUnavailable": 3},
        "nodeRepairConfig": {"enabled": false},
    });
    environment.patch_pool("no-template", json!({"spec": spec})).await.unwrap();
    environment.wait_until_up_to_date("no-template").await;
    let change = json!({
        "min": 2,
        "max": 6,
        "desired": 3,
        "set_labels": [["added", "yes"]],
        "remove_labels": ["removed"],
        "set_taints": [{"key": "added", "value": "yes", "effect": "PreferNoSchedule"}],
        "remove_taints": [{"key": "removed", "value": "yes", "effect": "NoExecute"}],
        "update": {"maxUnavailable": 3, "updateStrategy": "DEFAULT"},
        "repair": {"enabled": false},
    });
    let nodegroup = &pool["status"]["nodegroup"];
    // The last item is the id and token of the previous update.
    let input = json!([[change, nodegroup["arn"], nodegroup["modifiedAt"]], null]);
    let request = find_last_request(environment, "UpdateNodegroupConfig");
    assert_eq!(request["clientRequestToken"], compute_token(pool, input), "{request}");
}

async fn assert_template_and_rollout_tokens(environment: &UpgradeEnvironment) {
    let template = json!({"sshKeyName": "first", "userData": {"script": "echo ready"}});
    environment.create_standalone_pool("managed", json!({"awsLaunchTemplate": template})).await;
    let pool = environment.wait_until_up_to_date("managed").await;
    let template_id = &pool["status"]["launchTemplateID"];
    let request = find_last_request(environment, "CreateLaunchTemplate");
    assert_eq!(request["VersionDescription"], "ekspool");
    assert_template_token(&pool, &request, [Value::Null, Value::Null]);

    let mut previous_update = Value::Null;
    for (key_name, version) in [("second", 2), ("third", 3)] {
        environment
            .patch_pool("managed", json!({"spec": {"awsLaunchTemplate": {"sshKeyName": key_name}}}))
            .await
            .unwrap();
        environment.wait_for_status("managed", "a rollout", |status| status["update"]["state"] == "InProgress").await;
        environment.aws.get_default_scope().complete_operations();
        let update = environment.wait_until_up_to_date("managed").await["status"]["update"].take();
        let request = find_last_request(environment, "CreateLaunchTemplateVersion");
        let (release, settings_digest) = (get_release(environment), compute_settings_digest(&request));
        let target = format!("template settings {settings_digest}, Kubernetes 1.34, AMI {}", release.as_str().unwrap());
        assert_eq!(update["target"], target);

        assert_template_token(&pool, &request, [template_id.clone(), json!(version - 1)]);
        let template = json!({"id": template_id, "version": version});
        let rollout = json!({"template": template, "version": "1.34", "release": release, "force": false});
        let input = json!([[rollout, pool["status"]["nodegroup"]["arn"]], previous_update]);
        let request = find_last_request(environment, "UpdateNodegroupVersion");
        assert_eq!(request["clientRequestToken"], compute_token(&pool, input), "{request}");
        previous_update = json!([update["id"], update["token"]]);
    }
}

fn compute_user_data_sha256(request: &Value) -> String {
    compute_sha256(BASE64_STANDARD.decode(request["LaunchTemplateData"]["UserData"].as_str().unwrap()).unwrap())
}

/// The digest in a rollout target, for a template that sets only an SSH key and user data.
fn compute_settings_digest(request: &Value) -> String {
    let settings = json!({
        "sshKeyName": request["LaunchTemplateData"]["KeyName"],
        "capacityReservation": {"capacityBlock": false},
        "instanceMetadataOptions": {
            "httpEndpoint": "enabled",
            "httpProtocolIpv6": "disabled",
            "httpPutResponseHopLimit": 2,
            "httpTokens": "required",
            "instanceMetadataTags": "disabled",
        },
        "enclaveOptions": false,
        "userData": format!("digest {}", &compute_user_data_sha256(request)[..12]),
    });
    compute_json_sha256(settings)[..12].to_owned()
}

fn assert_template_token(pool: &Value, request: &Value, [template_id, latest_version]: [Value; 2]) {
    let tags = request["LaunchTemplateData"]["TagSpecifications"][0]["Tags"].as_array().unwrap().iter();
    let tags: Map<_, _> = tags.map(|tag| (tag["Key"].as_str().unwrap().to_owned(), tag["Value"].clone())).collect();
    let (settings_digest, user_data_sha256) = (compute_settings_digest(request), compute_user_data_sha256(request));
    let input = json!([settings_digest, user_data_sha256, tags, template_id, latest_version]);
    assert_eq!(request["ClientToken"], compute_token(pool, input), "{request}");
}
