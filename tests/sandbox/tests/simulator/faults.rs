//! Faults, stale reads and the call log, over the wire.

use std::time::Duration;

use sandbox::aws::{ACCOUNT, Call, Fault, NODE_ROLE, SimConfig};
use serde_json::json;

use crate::fixture::{LONG_DURATION, TestAccount, build_instant_config, wait_until};

const KEY: &str = "AKIATEST";

fn build_fault(action: &str, outcome: &str) -> Fault {
    Fault { action: action.into(), outcome: outcome.into(), ..Fault::default() }
}

#[tokio::test]
async fn each_service_has_its_own_error_codes() {
    let aws = TestAccount::start(build_instant_config()).await;
    let assume_role = format!("Action=AssumeRole&RoleSessionName=test&RoleArn=arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}");
    let cases = [
        ("Throttle", "eks", "/clusters", "", 429, "TooManyRequestsException"),
        ("Throttle", "ec2", "/", "Action=DescribeSubnets", 503, "RequestLimitExceeded"),
        ("Throttle", "autoscaling", "/", "Action=DescribeAutoScalingGroups", 400, "<Code>Throttling<"),
        ("ThrottleAsInvalidRequest", "eks", "/clusters", "", 400, "Request limit exceeded."),
        ("ServerError", "eks", "/clusters", "", 500, "ServerException"),
        ("AccessDenied", "ec2", "/", "Action=DescribeSubnets", 403, "UnauthorizedOperation"),
        ("NotFound", "eks", "/clusters/demo", "", 404, "ResourceNotFoundException"),
        ("NotFound", "ec2", "/", "Action=DescribeLaunchTemplates", 400, "InvalidLaunchTemplateId.NotFound"),
        ("Throttle", "sts", "/", assume_role.as_str(), 400, "<Code>Throttling<"),
    ];
    for (outcome, service, path, body, status, text) in cases {
        aws.sim.add_fault(build_fault("*", outcome));
        let response = aws.send(KEY, service, path, body.into()).await.unwrap();
        assert!(response.0 == status && response.1.contains(text), "{outcome}: {response:?}");
        assert_eq!(aws.send(KEY, service, path, body.into()).await.unwrap().0, 200);
    }
}

#[tokio::test]
async fn a_lost_response_is_replayed() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.sim.add_fault(build_fault("CreateNodegroup", "LostResponse"));
    let request = aws.build_create_request(json!({"clientRequestToken": "t".repeat(36)}));
    assert!(aws.post_group(KEY, "", request.clone()).await.is_err());
    assert_eq!(aws.post_group(KEY, "", request).await.unwrap().0, 200);
    assert_eq!(aws.scope.get_mutation_counts().groups_created, 1);
    let calls: Vec<Call> = serde_json::from_str(&aws.get("/_sim/calls").await.unwrap().1).unwrap();
    assert_eq!(calls.iter().map(|call| call.replay).collect::<Vec<_>>(), [false, true]);
}

#[tokio::test]
async fn an_async_fault_applies_only_to_an_accepted_call() {
    let aws = TestAccount::start(build_instant_config()).await;
    let add = |outcome: &str| {
        aws.send("", "", "/_sim/faults", json!({"action": "*", "match": "pool", "outcome": outcome}).to_string())
    };
    assert_eq!(add("PodEvictionFailur").await.unwrap().0, 400);
    assert_eq!(add("PodEvictionFailure").await.unwrap().0, 200);
    assert_eq!(aws.post_group(KEY, "/pool/update-version", json!({})).await.unwrap().0, 404);
    aws.create_nodegroup(json!({})).unwrap();
    for expected in ["Failed", "Successful"] {
        let (_, response) = aws.post_group(KEY, "/pool/update-version", json!({})).await.unwrap();
        assert_eq!(aws.describe_update(&response.parse().unwrap())["status"], expected);
    }
}

#[tokio::test]
async fn a_blocked_mutation_is_applied_without_a_response() {
    let aws = TestAccount::start(build_instant_config()).await;
    let reached = aws.sim.block_after_mutation(2);
    aws.post_group(KEY, "", aws.build_create_request(json!({}))).await.unwrap();
    aws.get("/clusters").await.unwrap();
    tokio::select! {
        response = aws.post_group(KEY, "/pool/update-version", json!({})) => panic!("responded with {response:?}"),
        () = reached => assert_eq!(aws.scope.get_mutation_counts().version_updates, 1),
    }
}

#[tokio::test]
async fn hangs_and_outages_apply_nothing() {
    let aws = TestAccount::start(build_instant_config()).await;
    aws.sim.add_fault(build_fault("CreateNodegroup", "Hang"));
    tokio::select! {
        response = aws.post_group(KEY, "", aws.build_create_request(json!({}))) => panic!("responded with {response:?}"),
        () = wait_until(|| aws.sim.call_count() == 1) => aws.sim.set_outage(true),
    }
    assert!(aws.post_group(KEY, "", aws.build_create_request(json!({}))).await.is_err());
    assert_eq!(aws.scope.get_mutation_counts().groups_created, 0);
}

#[tokio::test]
async fn a_mutation_is_invisible_during_the_stale_read_lag() {
    for (lag, status) in [(LONG_DURATION, 404), (Duration::from_nanos(1), 200)] {
        let aws = TestAccount::start(SimConfig { stale_read_lag: lag, ..build_instant_config() }).await;
        aws.post_group(KEY, "", aws.build_create_request(json!({}))).await.unwrap();
        assert_eq!(aws.get("/clusters/demo/node-groups/pool").await.unwrap().0, status, "ST-4");
        assert_eq!(aws.post_group(KEY, "", aws.build_create_request(json!({}))).await.unwrap().0, 409);
        assert_eq!(aws.describe_nodegroup()["status"], "ACTIVE");
    }
}

#[tokio::test]
async fn each_service_has_its_own_rate_limit() {
    let aws = TestAccount::start(SimConfig { rate_limit: Some(0.001), ..build_instant_config() }).await;
    assert_eq!(aws.get("/clusters").await.unwrap().0, 200);
    assert_eq!(aws.get("/clusters").await.unwrap().0, 429);
    assert_eq!(aws.send_query(KEY, "ec2", "Action=DescribeSubnets").await.0, 200);
}

#[tokio::test]
async fn dropping_the_last_clone_frees_the_port() {
    let endpoint = TestAccount::start(build_instant_config()).await.sim.endpoint();
    wait_until(|| std::net::TcpListener::bind(endpoint.trim_start_matches("http://")).is_ok()).await;
}
