//! An AWS profile that uses IAM Identity Center, with a mock portal on loopback.

use crate::environment::{TestEnvironment, assert_contains_all, cli::run_command};
use axum::{Json, Router, http::HeaderMap, routing::get};
use jiff::{Timestamp, ToSpan};
use sandbox::aws::ACCOUNT;
use serde_json::json;

/// `aws sso login` caches its token under the SHA-1 of the session name, here `ops`.
const TOKEN_FILE: &str = "c62973cc56845b0e473e9e3c40b6e1f0a84662ef.json";

#[tokio::test]
async fn sso_profile_works_and_an_expired_token_is_reported() {
    let env = TestEnvironment::start().await;
    env.create_unowned_nodegroup("web", json!({})).await;
    let serve_credentials = async |headers: HeaderMap| {
        assert_eq!(headers["x-amz-sso_bearer_token"], "signed-in");
        let expiration = (Timestamp::now() + 1.hour()).as_millisecond();
        let keys =
            json!({"accessKeyId": "ASIASSO", "secretAccessKey": "a", "sessionToken": "b", "expiration": expiration});
        Json(json!({"roleCredentials": keys}))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let portal_url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, Router::new().route("/federation/credentials", get(serve_credentials))).into_future(),
    );

    let home = tempfile::tempdir().unwrap();
    let cache_directory = home.path().join(".aws/sso/cache");
    std::fs::create_dir_all(&cache_directory).unwrap();
    let config = format!(
        "[profile ops]\nsso_session = ops\nsso_account_id = {ACCOUNT}\nsso_role_name = ReadOnly\n\
         [sso-session ops]\nsso_region = us-east-1\nsso_start_url = {portal_url}/start\n"
    );
    std::fs::write(home.path().join(".aws/config"), config).unwrap();
    let run_import = async |expires: Timestamp| {
        let token = json!({"accessToken": "signed-in", "expiresAt": expires.strftime("%FT%TZ").to_string()});
        std::fs::write(cache_directory.join(TOKEN_FILE), token.to_string()).unwrap();
        let mut command = env.build_cli_command(&["import", "--cluster", "demo", "--profile", "ops"]);
        run_command(command.env("HOME", home.path()).env("AWS_ENDPOINT_URL_SSO", &portal_url), "").await
    };

    assert_contains_all(
        &run_import(Timestamp::now() + 1.hour()).await.assert_exit_code(0).stdout,
        &["eksNodegroupName: web"],
    );
    assert!(env.aws.list_calls().iter().all(|call| call.access_key == "ASIASSO"));
    let output = run_import(Timestamp::now() - 1.hour()).await.assert_exit_code(1);
    assert_contains_all(&output.stderr, &["expired", "aws sso login"]);
    assert!(output.stdout.is_empty() && !output.stderr.contains("signed-in"));
}
