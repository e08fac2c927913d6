//! A simulator, and helpers that call it.

use std::time::{Duration, Instant};

use base64::prelude::*;
use sandbox::aws::{ACCOUNT, NODE_ROLE, REGION, Scope, SimConfig, SimError, Simulator};
use serde_json::{Value, json};

pub const AL2023: &str = "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended";
/// Longer than any test.
pub const LONG_DURATION: Duration = Duration::from_secs(3600);

/// Every operation completes before the next call.
pub fn build_instant_config() -> SimConfig {
    let zero = Duration::ZERO;
    SimConfig {
        create_duration: zero,
        version_update_duration: zero,
        config_update_duration: zero,
        delete_duration: zero,
        ..SimConfig::default()
    }
}

pub fn merge_fields(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

pub fn encode_user_data(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

#[track_caller]
pub fn assert_rejected(rule: &str, result: Result<Value, SimError>, expected: &str) {
    let error = result.expect_err(rule).to_string();
    assert!(error.contains(expected), "{rule}: expected {expected:?} in {error:?}");
}

pub async fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition was not true within 30s");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Its methods act on the node group `pool` of the cluster `demo`.
pub struct TestAccount {
    pub sim: Simulator,
    pub scope: Scope,
}

impl TestAccount {
    pub async fn start(config: SimConfig) -> Self {
        let sim = Simulator::start(config).await.unwrap();
        Self { scope: sim.get_default_scope(), sim }
    }

    pub fn call_eks(&self, action: &str, request: Value) -> Result<Value, SimError> {
        self.scope.call("eks", action, merge_fields(json!({"clusterName": "demo", "nodegroupName": "pool"}), request))
    }

    pub fn call_ec2(&self, action: &str, request: Value) -> Result<Value, SimError> {
        self.scope.call("ec2", action, request)
    }

    pub fn build_create_request(&self, changes: Value) -> Value {
        let role = format!("arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}");
        merge_fields(
            json!({"nodegroupName": "pool", "nodeRole": role, "subnets": [self.scope.get_network().subnets[0].id]}),
            changes,
        )
    }

    pub fn create_nodegroup(&self, changes: Value) -> Result<Value, SimError> {
        self.call_eks("CreateNodegroup", self.build_create_request(changes))
    }

    pub fn describe_nodegroup(&self) -> Value {
        self.call_eks("DescribeNodegroup", json!({})).unwrap()["nodegroup"].take()
    }

    pub fn describe_update(&self, response: &Value) -> Value {
        self.call_eks("DescribeUpdate", json!({"updateId": response["update"]["id"]})).unwrap()["update"].take()
    }

    pub fn describe_asg(&self) -> Value {
        self.scope.call("autoscaling", "DescribeAutoScalingGroups", json!({})).unwrap()["AutoScalingGroups"][0].clone()
    }

    /// Creates the launch template `nodes`.
    pub fn create_template(&self, data: Value) -> Result<Value, SimError> {
        self.call_ec2("CreateLaunchTemplate", json!({"LaunchTemplateName": "nodes", "LaunchTemplateData": data}))
    }

    pub fn create_template_version(&self, data: Value) {
        let request = json!({"LaunchTemplateName": "nodes", "LaunchTemplateData": data});
        self.call_ec2("CreateLaunchTemplateVersion", request).unwrap();
    }

    pub fn create_from_template(&self, data: Value, changes: Value) -> Result<Value, SimError> {
        self.create_template(data).unwrap();
        self.create_nodegroup(merge_fields(json!({"launchTemplate": {"name": "nodes"}}), changes))
    }

    pub fn get_parameter(&self, name: &str) -> Value {
        self.scope.call("ssm", "GetParameter", json!({"Name": name})).unwrap()["Parameter"]["Value"].take()
    }

    /// An HTTP call with a placeholder signature: a POST if it has a body. Returns the status and the body.
    pub async fn send(&self, key: &str, service: &str, path: &str, body: String) -> reqwest::Result<(u16, String)> {
        let method = if body.is_empty() { reqwest::Method::GET } else { reqwest::Method::POST };
        let scope = format!("AWS4-HMAC-SHA256 Credential={key}/20270101/{REGION}/{service}/aws4_request, Signature=0");
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let request = client.request(method, self.sim.endpoint() + path).header("authorization", scope);
        let response = request.body(body).send().await?;
        Ok((response.status().as_u16(), response.text().await?))
    }

    pub async fn post_group(&self, key: &str, path: &str, body: Value) -> reqwest::Result<(u16, String)> {
        self.send(key, "eks", &format!("/clusters/demo/node-groups{path}"), body.to_string()).await
    }

    pub async fn get(&self, path: &str) -> reqwest::Result<(u16, String)> {
        self.send("AKIATEST", "eks", path, String::new()).await
    }

    pub async fn send_query(&self, key: &str, service: &str, form: &str) -> (u16, String) {
        self.send(key, service, "/", form.into()).await.unwrap()
    }
}
