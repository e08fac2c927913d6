//! Pools that CAPA managed, with every kind of value that CAPA accepts and never applies.

use crate::{
    environment::{NAMESPACE, UpgradeEnvironment, wait_until},
    fixture::RecordedMutation,
    pools::{MANAGED_POLICY, build_lifecycle_hook, create_owned_pool},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use sandbox::{
    POOL, SECRET,
    aws::{ACCOUNT, NODE_ROLE, Subnet},
    merge_json,
};
use serde_json::{Value, json};

const CAPA_ROLE: &str = "capa-nodes";
const CAPA_TAG_PREFIX: &str = "sigs.k8s.io/cluster-api-provider-aws";
const CLUSTER_TAG: &str = "kubernetes.io/cluster/demo";
const IMAGE_PARAMETER: &str =
    "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id";

fn mutate_out_of_band(
    environment: &UpgradeEnvironment,
    log: &mut Vec<RecordedMutation>,
    (service, action): (&str, &str),
    request: Value,
) -> Value {
    let reply = environment.call_aws(service, action, request.clone());
    log.push(RecordedMutation { service: service.into(), action: action.into(), request, late_failure: None });
    reply
}

fn list_private_subnets(environment: &UpgradeEnvironment) -> Vec<Subnet> {
    environment.aws.get_default_scope().get_network().subnets.into_iter().filter(|subnet| !subnet.public).collect()
}

fn get_image_id(environment: &UpgradeEnvironment) -> Value {
    environment.call_aws("ssm", "GetParameter", json!({"Name": IMAGE_PARAMETER}))["Parameter"]["Value"].take()
}

fn build_node_config(environment: &UpgradeEnvironment) -> String {
    let cluster = &environment.call_aws("eks", "DescribeCluster", json!({"name": "demo"}))["cluster"];
    let spec = json!({"cluster": {
        "name": "demo",
        "apiServerEndpoint": cluster["endpoint"],
        "certificateAuthority": cluster["certificateAuthority"]["data"],
        "cidr": cluster["kubernetesNetworkConfig"]["serviceIpv4Cidr"],
    }});
    serde_yaml::to_string(&json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec})).unwrap()
}

/// Creates a node group that ekspool does not own. `fields` are merged into the request.
pub fn create_nodegroup(environment: &UpgradeEnvironment, log: &mut Vec<RecordedMutation>, name: &str, fields: Value) {
    let subnet_ids: Vec<_> = list_private_subnets(environment).into_iter().map(|subnet| subnet.id).collect();
    let request = json!({
        "clusterName": "demo",
        "nodegroupName": name,
        "subnets": subnet_ids,
        "nodeRole": format!("arn:aws:iam::{ACCOUNT}:role/{NODE_ROLE}"),
        "instanceTypes": ["t3.medium"],
        "scalingConfig": {"minSize": 1, "maxSize": 5, "desiredSize": 2},
    });
    mutate_out_of_band(environment, log, ("eks", "CreateNodegroup"), merge_json(request, fields));
    environment.aws.get_default_scope().complete_operations();
}

/// The AWS resources of the pools in [`take_over_pools`].
pub fn create_capa_resources(environment: &UpgradeEnvironment, log: &mut Vec<RecordedMutation>) {
    let network = environment.aws.get_default_scope().get_network();
    let owned = json!({"tags": {CLUSTER_TAG: "owned"}});
    let ssh = json!({"remoteAccess": {"ec2SshKey": "ops", "sourceSecurityGroups": [network.node_security_group]}});
    let scales_from_zero = json!({"scalingConfig": {"minSize": 0}, "labels": {"team": "web"}});
    create_nodegroup(environment, log, "takeover-ssh", merge_json(owned.clone(), ssh.clone()));
    create_nodegroup(environment, log, "takeover", merge_json(merge_json(owned.clone(), ssh), scales_from_zero));

    let build_tag = |key: &str, value: &str| json!({"Key": key, "Value": value});
    let statement =
        json!({"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"});
    let trust_policy = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
    let tags = [build_tag(CLUSTER_TAG, "owned")];
    let role = json!({"RoleName": CAPA_ROLE, "AssumeRolePolicyDocument": trust_policy, "Tags": tags});
    let role_arn = mutate_out_of_band(environment, log, ("iam", "CreateRole"), role)["Role"]["Arn"].take();
    for policy in ["AmazonEKSWorkerNodePolicy", "AmazonEKS_CNI_Policy", "AmazonEC2ContainerRegistryReadOnly"] {
        let request = json!({"RoleName": CAPA_ROLE, "PolicyArn": format!("arn:aws:iam::aws:policy/{policy}")});
        mutate_out_of_band(environment, log, ("iam", "AttachRolePolicy"), request);
    }

    let template_name = "demo-control-plane-takeover-template";
    let template_tags = [
        build_tag("Name", template_name),
        build_tag(CLUSTER_TAG, "owned"),
        build_tag(&format!("{CAPA_TAG_PREFIX}/cluster/demo"), "owned"),
        build_tag(&format!("{CAPA_TAG_PREFIX}/role"), "node"),
    ];
    let secret_tag =
        build_tag(&format!("{CAPA_TAG_PREFIX}/bootstrap-data-secret"), &format!("{NAMESPACE}/capa-bootstrap"));
    let template = json!({
        "LaunchTemplateName": template_name,
        "TagSpecifications": [{"ResourceType": "launch-template", "Tags": template_tags}],
        "LaunchTemplateData": {
            "ImageId": get_image_id(environment),
            "UserData": BASE64_STANDARD.encode(build_node_config(environment)),
            "SecurityGroupIds": [network.node_security_group, network.additional_security_group],
            "TagSpecifications": [{"ResourceType": "instance", "Tags": [secret_tag]}],
        },
    });
    let created = mutate_out_of_band(environment, log, ("ec2", "CreateLaunchTemplate"), template);
    let fields = json!({"launchTemplate": {"id": created["LaunchTemplate"]["LaunchTemplateId"]}, "nodeRole": role_arn});
    create_nodegroup(environment, log, "takeover-template", merge_json(owned, fields));
}

pub async fn take_over_pools(environment: &UpgradeEnvironment) {
    let subnet = list_private_subnets(environment).remove(0);
    let other_security_group = environment.aws.get_default_scope().get_network().additional_security_group;
    let spec = json!({
        "instanceType": "m5.large",
        "capacityType": "spot",
        "diskSize": 50,
        "amiType": "BOTTLEROCKET_x86_64",
        "subnetIDs": [subnet.id],
        "roleName": "other-role",
        "remoteAccess": {"sshKeyName": "other", "sourceSecurityGroups": [other_security_group]},
        "lifecycleHooks": [build_lifecycle_hook()],
        "scaling": {"minSize": 0},
        "labels": {"team": "web"},
    });
    take_over_pool(environment, "takeover", spec, json!({})).await;
    let spec = json!({"remoteAccess": {"sshKeyName": "ops", "public": true}, "availabilityZones": [subnet.zone]});
    take_over_pool(environment, "takeover-ssh", spec, json!({})).await;

    let bootstrap_data = json!({"stringData": {"value": build_node_config(environment)}});
    environment.create_object(SECRET, "capa-bootstrap", bootstrap_data).await;
    let spec = json!({
        "awsLaunchTemplate": {"name": "other-name", "ami": {"id": get_image_id(environment)}, "rootVolume": {"size": 99}},
        "roleName": CAPA_ROLE,
        "rolePath": "/other/",
        "rolePermissionsBoundary": MANAGED_POLICY,
    });
    let machine = json!({"bootstrap": {"dataSecretName": "capa-bootstrap"}});
    take_over_pool(environment, "takeover-template", spec, machine).await;
}

/// Creates the pool as CAPA leaves it, and then claims it.
async fn take_over_pool(environment: &UpgradeEnvironment, name: &str, spec: Value, machine: Value) {
    let metadata = json!({"finalizers": ["awsmanagedmachinepools.infrastructure.cluster.x-k8s.io"]});
    let spec = merge_json(json!({"updateConfig": {"maxUnavailable": 1}}), spec);
    create_owned_pool(environment, name, json!({"metadata": metadata, "spec": spec}), machine).await;
    wait_until("an owner reference", async || {
        environment.get_api(POOL).get(name).await.unwrap().metadata.owner_references.ok_or(name)
    })
    .await;
    environment.patch_status(POOL, name, json!({"ready": true, "replicas": 2})).await;
    let claim = json!({"labels": {"ekspool.dev/managed": "true"}, "annotations": {"ekspool.dev/take-over": "now"}});
    environment.patch_pool(name, json!({"metadata": claim})).await.unwrap();
}
