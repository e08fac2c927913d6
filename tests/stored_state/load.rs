//! Loads the fixture while no operator is running, so that no webhook sees the objects arrive.

use crate::{
    environment::{UpgradeEnvironment, get_name},
    fixture::{Fixture, RECORDED_KINDS, RecordedMutation, build_uid_placeholder, collect_aws_ids, get_fixture_path},
};
use sandbox::{MACHINE_POOL, aws::Fault, aws::REGION, merge_json};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub async fn load_fixture(environment: &UpgradeEnvironment) {
    let fixture: Fixture = serde_json::from_slice(&std::fs::read(get_fixture_path("state.json")).unwrap()).unwrap();
    for mutation in &fixture.finished_mutations {
        replay_mutation(environment, mutation).await;
        environment.aws.get_default_scope().complete_operations();
    }
    for mutation in &fixture.mutations_in_progress {
        replay_mutation(environment, mutation).await;
    }
    let mut ids = collect_aws_ids(environment);
    for object in &fixture.objects {
        let uid = create_with_status(environment, substitute_ids(object, &ids)).await;
        ids.insert(build_uid_placeholder(object), uid);
    }
}

fn substitute_ids(value: &Value, ids: &BTreeMap<String, String>) -> Value {
    let text = ids.iter().fold(value.to_string(), |text, (placeholder, id)| text.replace(placeholder, id));
    assert!(!text.contains("${"), "unresolved placeholder in {text}");
    serde_json::from_str(&text).unwrap()
}

async fn replay_mutation(environment: &UpgradeEnvironment, mutation: &RecordedMutation) {
    let request = substitute_ids(&mutation.request, &collect_aws_ids(environment));
    match &mutation.late_failure {
        None => drop(environment.call_aws(&mutation.service, &mutation.action, request)),
        Some(code) => {
            let fault = Fault { action: mutation.action.clone(), outcome: code.clone(), ..Fault::default() };
            environment.aws.add_fault(fault);
            send_eks_request(environment, &mutation.action, &request).await;
        }
    }
}

/// The simulator applies faults only to HTTP requests. It reads the credential scope and ignores the signature.
async fn send_eks_request(environment: &UpgradeEnvironment, action: &str, request: &Value) {
    let nodegroup_name = request["nodegroupName"].as_str().unwrap();
    let path = match action {
        "CreateNodegroup" => String::new(),
        "UpdateNodegroupVersion" => format!("/{nodegroup_name}/update-version"),
        "UpdateNodegroupConfig" => format!("/{nodegroup_name}/update-config"),
        other => panic!("no route for action {other}"),
    };
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let response = client
        .post(format!("{}/clusters/demo/node-groups{path}", environment.aws.endpoint()))
        .header("authorization", format!("AWS4-HMAC-SHA256 Credential=AKIAFIXTURE/20270101/{REGION}/eks/aws4_request"))
        .body(request.to_string())
        .send();
    response.await.unwrap().error_for_status().unwrap();
}

/// Returns the UID.
async fn create_with_status(environment: &UpgradeEnvironment, object: Value) -> String {
    let kind = RECORDED_KINDS.into_iter().find(|kind| object["kind"] == kind.name).unwrap();
    let created =
        environment.create_object(kind, get_name(&object), merge_json(object.clone(), json!({"status": null}))).await;
    // The MachinePool controller writes its own status.
    if kind != MACHINE_POOL && object["status"].is_object() {
        let generation = &created["metadata"]["generation"];
        let mut status = merge_json(object["status"].clone(), json!({"observedGeneration": generation}));
        for condition in status["conditions"].as_array_mut().unwrap() {
            condition["observedGeneration"] = generation.clone();
        }
        environment.patch_status(kind, get_name(&object), status).await;
    }
    created["metadata"]["uid"].as_str().unwrap().to_owned()
}
