//! The AWS side of a scenario: the operator's call log, and out-of-band changes to the account.

use super::{TestEnvironment, merge_json};
use base64::{Engine, prelude::BASE64_STANDARD};
use sandbox::aws::{ACCOUNT, Call, Fault, NODE_ROLE};
use serde_json::{Value, json};

impl TestEnvironment {
    /// Calls AWS as another actor. The call is not recorded in the call log.
    pub fn call_aws_out_of_band(&self, service: &str, action: &str, request: Value) -> Value {
        if !["Describe", "Get", "List"].iter().any(|prefix| action.starts_with(prefix)) {
            self.close_predictions();
        }
        self.aws.get_default_scope().call(service, action, request).unwrap()
    }

    /// Returns node group `name` of cluster `demo`, or null if it does not exist.
    pub fn get_nodegroup(&self, name: &str) -> Value {
        let reply = self.aws.get_default_scope().call(
            "eks",
            "DescribeNodegroup",
            json!({"clusterName": "demo", "nodegroupName": name}),
        );
        reply.map_or(Value::Null, |mut reply| reply["nodegroup"].take())
    }

    pub fn get_auto_scaling_group(&self, group: &str) -> Value {
        let name = &self.get_nodegroup(group)["resources"]["autoScalingGroups"][0]["name"];
        self.call_aws_out_of_band("autoscaling", "DescribeAutoScalingGroups", json!({"AutoScalingGroupNames": [name]}))
            ["AutoScalingGroups"][0]
            .take()
    }

    /// Scales the Auto Scaling group directly, as cluster-autoscaler does.
    pub fn set_desired_capacity(&self, group: &str, size: i32) {
        let name = &self.get_auto_scaling_group(group)["AutoScalingGroupName"];
        self.call_aws_out_of_band(
            "autoscaling",
            "SetDesiredCapacity",
            json!({"AutoScalingGroupName": name, "DesiredCapacity": size}),
        );
    }

    /// Returns the data of the launch template version that `group` runs.
    pub fn get_launch_template_data(&self, group: &str) -> Value {
        let template = &self.get_nodegroup(group)["launchTemplate"];
        let request = json!({"LaunchTemplateId": template["id"], "Versions": [template["version"]]});
        self.call_aws_out_of_band("ec2", "DescribeLaunchTemplateVersions", request)["LaunchTemplateVersions"][0]["LaunchTemplateData"].take()
    }

    pub fn get_user_data(&self, group: &str) -> String {
        String::from_utf8(
            BASE64_STANDARD.decode(self.get_launch_template_data(group)["UserData"].as_str().unwrap()).unwrap(),
        )
        .unwrap()
    }

    /// Creates a user-provided launch template and returns its ID. `assert_invariants` checks that it is not modified.
    pub fn create_byo_template(&self, name: &str, versions: &[Value]) -> String {
        let response = self.call_aws_out_of_band(
            "ec2",
            "CreateLaunchTemplate",
            json!({"LaunchTemplateName": name, "LaunchTemplateData": versions[0]}),
        );
        let id = response["LaunchTemplate"]["LaunchTemplateId"].as_str().unwrap().to_owned();
        versions[1..].iter().for_each(|data| self.create_template_version(&id, data.clone()));
        self.byo_template_ids.lock().unwrap().push(id.clone());
        id
    }

    pub fn create_template_version(&self, template: &str, data: Value) {
        self.call_aws_out_of_band(
            "ec2",
            "CreateLaunchTemplateVersion",
            json!({"LaunchTemplateId": template, "LaunchTemplateData": data}),
        );
    }

    /// Creates a node group out of band, and waits until it is `ACTIVE`.
    pub async fn create_unowned_nodegroup(&self, name: &str, request: Value) {
        let subnets: Vec<_> = self
            .aws
            .get_default_scope()
            .get_network()
            .subnets
            .into_iter()
            .filter(|subnet| !subnet.public)
            .map(|subnet| subnet.id)
            .collect();
        let base = json!({
            "clusterName": "demo",
            "nodegroupName": name,
            "subnets": subnets,
            "nodeRole": format!("arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}"),
            "scalingConfig": {"minSize": 1, "maxSize": 5, "desiredSize": 2},
        });
        self.call_aws_out_of_band("eks", "CreateNodegroup", merge_json(base, request));
        super::wait_until_equal("the node group's status", json!("ACTIVE"), async || {
            self.get_nodegroup(name)["status"].clone()
        })
        .await;
    }

    /// Returns an SSM parameter of the recommended AMI at `path` under `/aws/service/eks/optimized-ami/`.
    pub fn get_recommended_ami_parameter(&self, path: &str, parameter: &str) -> String {
        let name = format!("/aws/service/eks/optimized-ami/{path}/recommended/{parameter}");
        self.call_aws_out_of_band("ssm", "GetParameter", json!({"Name": name}))["Parameter"]["Value"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    pub fn get_al2023_image_id(&self) -> String {
        self.get_recommended_ami_parameter("1.34/amazon-linux-2023/x86_64/standard", "image_id")
    }

    /// Builds the complete NodeConfig that a custom AL2023 AMI needs to join cluster `demo`.
    pub fn build_node_config(&self) -> String {
        let cluster = &self.call_aws_out_of_band("eks", "DescribeCluster", json!({"name": "demo"}))["cluster"];
        let spec = json!({"cluster": {
            "name": "demo",
            "apiServerEndpoint": cluster["endpoint"],
            "certificateAuthority": cluster["certificateAuthority"]["data"],
            "cidr": "172.20.0.0/16",
        }});
        serde_yaml::to_string(&json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}))
            .unwrap()
    }

    pub fn inject_fault(&self, action: &str, outcome: &str, count: u32) {
        self.aws.add_fault(Fault {
            action: action.into(),
            outcome: outcome.into(),
            count: Some(count),
            ..Fault::default()
        });
    }

    /// Lists every mutating call, including failed ones.
    pub fn list_mutations(&self) -> Vec<Call> {
        self.aws.list_calls().into_iter().filter(|call| call.mutating).collect()
    }

    pub fn list_mutation_actions(&self) -> Vec<String> {
        self.list_mutations().into_iter().map(|call| call.action).collect()
    }

    /// Lists the requests for `action` that AWS executed, without idempotent replays.
    pub fn list_successful_requests(&self, action: &str) -> Vec<Value> {
        let calls = self.aws.list_calls().into_iter();
        calls
            .filter(|call| call.action == action && call.error.is_none() && !call.replay)
            .map(|call| call.request)
            .collect()
    }

    pub fn list_rollout_requests(&self) -> Vec<Value> {
        self.list_successful_requests("UpdateNodegroupVersion")
    }
}
