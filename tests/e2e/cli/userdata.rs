use super::{build_standalone_pool, to_yaml_stream};
use crate::{
    byo::build_byo_template_spec,
    environment::{ExpectedRollouts, TestEnvironment, assert_contains_all},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

#[tokio::test]
async fn userdata_prints_the_running_and_the_desired_user_data() {
    let env = TestEnvironment::start().await;
    let build_spec = |word| json!({"awsLaunchTemplate": {"userData": {"script": format!("#!/bin/sh\necho {word}\n")}}});
    env.create_standalone_pool("web", build_spec("one")).await;
    env.wait_until_up_to_date("web").await;
    let running = env.get_user_data("web").replace("\r\n", "\n");
    assert_eq!(env.run_cli(&["userdata", "web"], "").await.assert_exit_code(0).stdout, running);
    let edited = to_yaml_stream(&[build_standalone_pool("web", build_spec("two"))]);
    assert_contains_all(
        &env.run_cli(&["userdata", "-f", "-"], &edited).await.assert_exit_code(0).stdout,
        &["echo two"],
    );
    assert_eq!(env.run_cli(&["userdata", "--running", "-f", "-"], &edited).await.assert_exit_code(0).stdout, running);
    env.assert_invariants(ExpectedRollouts(0)).await;
}

#[tokio::test]
async fn diagnostics_are_written_to_stderr() {
    let env = TestEnvironment::start().await;
    let script = "#!/bin/sh\n/etc/eks/bootstrap.sh demo \x1b[2J\n";
    let template = env.create_byo_template("old", &[json!({"UserData": BASE64_STANDARD.encode(script)})]);
    let pools = to_yaml_stream(&[
        build_standalone_pool("old", build_byo_template_spec(&template, 1)),
        build_standalone_pool("plain", json!({})),
    ]);
    let output = env.run_cli(&["userdata", "old", "-f", "-"], &pools).await.assert_exit_code(1);
    assert_eq!(output.stdout, script.replace('\x1b', "\\u{1b}"));
    assert_contains_all(&output.stderr, &["error:", "MIME"]);
    assert_contains_all(
        &env.run_cli(&["userdata", "plain", "-f", "-"], &pools).await.assert_exit_code(0).stderr,
        &["no launch template"],
    );
    assert_contains_all(
        &env.run_cli(&["userdata", "-f", "-"], &pools).await.assert_exit_code(1).stderr,
        &["specify the NAME"],
    );
}
