//! Applies each input of `cases.yaml` through the API server, and compares the diagnostics with the expected result.

use crate::{
    byo::build_byo_template_spec,
    environment::{EVENT, ExpectedRollouts, POOL, TestEnvironment, get_condition, merge_json, wait_until},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Case {
    id: String,
    expect: Expectation,
    #[serde(default)]
    mentions: String,
    template: Option<Value>,
    spec: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Expectation {
    Reject,
    Report,
    Accept,
}

fn load_cases(env: &TestEnvironment) -> Vec<Case> {
    let cluster = &env.call_aws_out_of_band("eks", "DescribeCluster", json!({"name": "demo"}))["cluster"];
    let text = include_str!("cases.yaml")
        .replace("$endpoint", cluster["endpoint"].as_str().unwrap())
        .replace("$certificate", cluster["certificateAuthority"]["data"].as_str().unwrap())
        .replace("$service_cidr", cluster["kubernetesNetworkConfig"]["serviceIpv4Cidr"].as_str().unwrap())
        .replace("$al2023_image", &env.get_al2023_image_id())
        .replace("$al2_image", &env.get_recommended_ami_parameter("1.32/amazon-linux-2", "image_id"));
    serde_yaml::from_str(&text).unwrap()
}

fn build_manifest(env: &TestEnvironment, name: &str, case: &Case) -> String {
    let mut spec = case.spec.clone().unwrap_or(json!({}));
    if let Some(mut data) = case.template.clone() {
        if let Some(text) = data["UserData"].as_str() {
            data["UserData"] = BASE64_STANDARD.encode(text).into();
        }
        spec = merge_json(spec, build_byo_template_spec(&env.create_byo_template(name, &[data]), 1));
    }
    POOL.build_object(name, json!({"spec": TestEnvironment::build_standalone_spec(name, spec)})).to_string()
}

/// The notes of the Warning Events about pool `name`, and its `Warning` condition.
async fn list_warnings(env: &TestEnvironment, name: &str) -> Vec<String> {
    let mut events = env.list(EVENT).await;
    events.retain(|event| event["regarding"]["name"] == name && event["type"] == "Warning");
    let pool = env.get(POOL, name).await;
    let messages = events.iter().map(|event| &event["note"]).chain([&get_condition(&pool, "Warning")["message"]]);
    messages.filter_map(|message| Some(message.as_str()?.to_owned())).collect()
}

/// Regression test for reports R51, R53, R54, R55, R57, R59, R61, R62, R63, R67, R68, R70.
#[tokio::test]
async fn each_reported_input_has_its_expected_result() {
    let env = TestEnvironment::start().await;
    let cases = load_cases(&env);
    let names: Vec<_> = cases.iter().map(|case| case.id.to_lowercase()).collect();
    let manifests: Vec<_> = cases.iter().zip(&names).map(|(case, name)| build_manifest(&env, name, case)).collect();
    for ((case, name), manifest) in cases.iter().zip(&names).zip(&manifests) {
        let admission = env.run_kubectl(&["apply", "-f", "-"], manifest).await;
        let rejection = if admission.success {
            let is_final =
                |pool: &Value| ["Stalled", "UpToDate"].iter().any(|kind| get_condition(pool, kind)["status"] == "True");
            let pool = env.wait_until_pool_matches(name, "stalled or up to date", is_final).await;
            get_condition(&pool, "Stalled")["message"].as_str().map(str::to_owned)
        } else {
            Some(admission.stderr.clone())
        };
        match (case.expect, rejection) {
            (Expectation::Reject | Expectation::Report, Some(message)) => {
                assert!(message.contains(&case.mentions), "{name}: {:?} is not in {message:?}", case.mentions);
                assert!(env.get_nodegroup(name).is_null(), "{name} was rejected after its creation: {message}");
            }
            (Expectation::Report, None) => {
                wait_until(&format!("a warning about {name} with {:?}", case.mentions), async || {
                    let warnings = list_warnings(&env, name).await;
                    if warnings.iter().any(|text| text.contains(&case.mentions)) { Ok(()) } else { Err(warnings) }
                })
                .await;
            }
            (Expectation::Accept, None) => {
                assert_eq!((admission.stderr.as_str(), list_warnings(&env, name).await), ("", Vec::new()), "{name}");
            }
            (expected, rejection) => panic!("{name}: expected {expected:?}, and the rejection is {rejection:?}"),
        }
    }
    env.assert_invariants(ExpectedRollouts(0)).await;
}
