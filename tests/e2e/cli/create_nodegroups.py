"""Creates one node group per launch template mode with boto3, for `ekspool import` to read."""

import base64
import json
import sys
from typing import Any

import boto3

ROLE_ARN, IMAGE_ID, *SUBNET_IDS = sys.argv[1:]

eks, ec2, autoscaling = (boto3.client(service) for service in ["eks", "ec2", "autoscaling"])


def create_template(name: str, **data: Any) -> dict[str, str]:
    """Creates a template whose default version is 2, and returns a reference to version 1."""
    response = ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
    template_id: str = response["LaunchTemplate"]["LaunchTemplateId"]
    ec2.create_launch_template_version(LaunchTemplateId=template_id, LaunchTemplateData=data)
    ec2.modify_launch_template(LaunchTemplateId=template_id, DefaultVersion="2")
    return {"id": template_id, "version": "1"}


def encode_node_config() -> str:
    cluster = eks.describe_cluster(name="demo")["cluster"]
    cluster_details = {
        "name": "demo",
        "apiServerEndpoint": cluster["endpoint"],
        "certificateAuthority": cluster["certificateAuthority"]["data"],
        "cidr": "172.20.0.0/16",
    }
    config = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": {"cluster": cluster_details}}
    return base64.b64encode(json.dumps(config).encode()).decode()


def create_nodegroup(name: str, **settings: Any) -> None:
    settings.setdefault("scalingConfig", {"minSize": 1, "maxSize": 5, "desiredSize": 3})
    eks.create_nodegroup(clusterName="demo", nodegroupName=name, subnets=SUBNET_IDS, nodeRole=ROLE_ARN, **settings)


create_nodegroup("bare")
create_nodegroup(
    "Plain_1",
    scalingConfig={"minSize": 0, "maxSize": 9, "desiredSize": 1},
    amiType="BOTTLEROCKET_x86_64",
    capacityType="SPOT",
    instanceTypes=["t3.large", "m6i.xlarge"],
    diskSize=40,
    remoteAccess={"ec2SshKey": "ops"},
    labels={"enabled": "on", "release": "1.30"},
    taints=[{"key": "gpu", "effect": "NO_SCHEDULE"}, {"key": "team", "value": "no", "effect": "NO_EXECUTE"}],
    updateConfig={"maxUnavailablePercentage": 25, "updateStrategy": "MINIMAL"},
    nodeRepairConfig={"enabled": True, "maxParallelNodesRepairedCount": 2},
    tags={"team": "web", "cost-centre": "42"},
)
create_nodegroup("typed", launchTemplate=create_template("typed", InstanceType="t3.large"))
create_nodegroup("untyped", launchTemplate=create_template("untyped", EbsOptimized=True), instanceTypes=["t3.large"])
create_nodegroup("custom", launchTemplate=create_template("custom", ImageId=IMAGE_ID, UserData=encode_node_config()))

for name in eks.list_nodegroups(clusterName="demo")["nodegroups"]:
    eks.get_waiter("nodegroup_active").wait(
        clusterName="demo", nodegroupName=name, WaiterConfig={"Delay": 1, "MaxAttempts": 90}
    )

resources = eks.describe_nodegroup(clusterName="demo", nodegroupName="Plain_1")["nodegroup"]["resources"]
resource = {"ResourceId": resources["autoScalingGroups"][0]["name"], "ResourceType": "auto-scaling-group"}
autoscaling.create_or_update_tags(Tags=[{**resource, "Key": "team", "Value": "web", "PropagateAtLaunch": True}])
