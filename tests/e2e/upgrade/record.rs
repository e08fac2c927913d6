//! Writes the fixtures of the stored-state tests from what the released binary has done.

use crate::{
    environment::UpgradeEnvironment,
    fixture::{Fixture, RECORDED_KINDS, RecordedMutation, build_uid_placeholder, collect_aws_ids, get_fixture_path},
    get_previous_binary,
    pools::{AwsHistory, LATE_FAILURES},
    run_ekspool,
};
use sandbox::{aws::Call, merge_json};
use serde_json::json;

pub async fn record_fixtures(environment: &UpgradeEnvironment, history: AwsHistory) {
    let calls = environment.aws.list_calls();
    let (finished_calls, calls_in_progress) = calls.split_at(history.first_call_in_progress);
    let mut fixture = Fixture {
        finished_mutations: history.out_of_band_mutations.into_iter().chain(list_mutations(finished_calls)).collect(),
        mutations_in_progress: list_mutations(calls_in_progress).collect(),
        objects: Vec::new(),
    };
    let mut ids = collect_aws_ids(environment);
    // The API server does not let a client set these.
    let server_fields = json!({"metadata": {
        "uid": null,
        "resourceVersion": null,
        "generation": null,
        "creationTimestamp": null,
        "managedFields": null,
    }});
    for kind in RECORDED_KINDS {
        for object in environment.list_objects(kind).await {
            ids.insert(build_uid_placeholder(&object), object["metadata"]["uid"].as_str().unwrap().to_owned());
            fixture.objects.push(merge_json(object, server_fields.clone()));
        }
    }
    let text = serde_json::to_string_pretty(&fixture).unwrap() + "\n";
    let text = ids.iter().fold(text, |text, (placeholder, id)| text.replace(id, placeholder));
    std::fs::write(get_fixture_path("state.json"), text).unwrap();
    let crds = run_ekspool(environment, &get_previous_binary(), &["crds", "print"]).await;
    std::fs::write(get_fixture_path("crds.yaml"), crds).unwrap();
}

fn list_mutations(calls: &[Call]) -> impl Iterator<Item = RecordedMutation> {
    calls.iter().filter(|call| call.mutating && call.error.is_none() && !call.replay).map(|call| {
        let failure = LATE_FAILURES.into_iter().find(|(action, nodegroup_name, _)| {
            call.action == *action && call.request["nodegroupName"] == *nodegroup_name
        });
        RecordedMutation {
            service: call.service.clone(),
            action: call.action.clone(),
            request: call.request.clone(),
            late_failure: failure.map(|(.., code)| code.to_owned()),
        }
    })
}
