//! The wire formats, as an independent SDK reads them.

use std::env;

use sandbox::aws::{DEMO_TEMPLATE, NODE_ROLE, REGION};
use serde_json::Value;
use tokio::process::Command;

use crate::fixture::{TestAccount, build_instant_config};

/// The script checks the responses, and prints the parameters of its calls for comparison with the call log.
#[tokio::test]
async fn boto3_requests_and_responses_round_trip() {
    let aws = TestAccount::start(build_instant_config()).await;
    let python = env::var("SANDBOX_PYTHON").unwrap_or("python3".into());
    let output = Command::new(&python)
        .args(["-c", include_str!("all_actions.py"), NODE_ROLE, DEMO_TEMPLATE])
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| !name.to_string_lossy().starts_with("AWS_")))
        .env("AWS_ENDPOINT_URL", aws.sim.endpoint())
        .env("AWS_DEFAULT_REGION", REGION)
        .env("AWS_ACCESS_KEY_ID", "AKIATEST")
        .env("AWS_SECRET_ACCESS_KEY", "sandbox")
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_CONFIG_FILE", "/dev/null")
        .env("no_proxy", "127.0.0.1")
        .output()
        .await
        .unwrap_or_else(|error| panic!("cannot run {python}; set SANDBOX_PYTHON to a Python with boto3: {error}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let sent: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let calls = aws.sim.list_calls();
    assert_eq!(calls.len(), sent.len());
    for (call, parameters) in calls.iter().zip(&sent) {
        for (name, value) in parameters.as_object().unwrap() {
            assert_eq!(&call.request[name], value, "{name} of {}", call.action);
        }
    }
}
