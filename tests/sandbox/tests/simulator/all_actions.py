"""Calls every action of the simulator through boto3, and prints the parameters that it sent."""

import json
import sys
from typing import Any

import boto3
from botocore.exceptions import ClientError
from botocore.model import Shape

Json = dict[str, Any]

NODE_ROLE, DEMO_TEMPLATE = sys.argv[1:]
IMAGE_PARAMETER = "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id"
GROUP: Json = {"clusterName": "demo", "nodegroupName": "pool"}

sent_parameters: list[Json] = []


def create_client(service: str) -> Any:
    client = boto3.client(service)
    client.meta.events.register("provide-client-params", lambda params, **_: sent_parameters.append(dict(params)))
    return client


eks, ec2, autoscaling, iam, sts, ssm = map(create_client, ["eks", "ec2", "autoscaling", "iam", "sts", "ssm"])


def build_sample(shape: Shape, response_shape: Shape) -> Any:
    """A value with every field of the request shape that the response shape has too, except timestamps."""
    if shape.type_name == "structure":
        shared = (name for name in shape.members if name in response_shape.members and name != "ValidUntil")
        return {name: build_sample(shape.members[name], response_shape.members[name]) for name in shared}
    if shape.type_name == "list":
        return [build_sample(shape.member, response_shape.member)]
    return {"string": "a<&>b", "boolean": True, "integer": 2, "long": 2, "double": 1.5}[shape.type_name]


def check_template_fields_round_trip() -> None:
    model = ec2.meta.service_model
    data = build_sample(model.shape_for("RequestLaunchTemplateData"), model.shape_for("ResponseLaunchTemplateData"))
    data["UserData"] = "aGk="
    del data["InstanceType"]
    ec2.create_launch_template(LaunchTemplateName="everything", LaunchTemplateData=data)
    versions = ec2.describe_launch_template_versions(LaunchTemplateName="everything")["LaunchTemplateVersions"]
    for name, value in data.items():
        assert versions[0]["LaunchTemplateData"].get(name) == value, name
    assert ec2.delete_launch_template(LaunchTemplateName="everything")["LaunchTemplate"]["CreateTime"]


def create_template() -> str:
    tags = [{"Key": "a", "Value": "1"}]
    template: str = ec2.create_launch_template(
        LaunchTemplateName="nodes",
        LaunchTemplateData={"InstanceType": "t3.large"},
        TagSpecifications=[{"ResourceType": "launch-template", "Tags": tags}],
    )["LaunchTemplate"]["LaunchTemplateId"]
    for data in [{"InstanceType": "m6i.large"}, {"ImageId": f"resolve:ssm:{IMAGE_PARAMETER}"}]:
        ec2.create_launch_template_version(LaunchTemplateId=template, LaunchTemplateData=data)
    latest = ec2.describe_launch_template_versions(LaunchTemplateId=template, Versions=["$Latest"], ResolveAlias=True)
    assert latest["LaunchTemplateVersions"][0]["LaunchTemplateData"]["ImageId"].startswith("ami-")
    deleted = ec2.delete_launch_template_versions(LaunchTemplateId=template, Versions=["3", "9"])
    assert deleted["SuccessfullyDeletedLaunchTemplateVersions"][0]["VersionNumber"] == 3
    assert deleted["UnsuccessfullyDeletedLaunchTemplateVersions"][0]["ResponseError"]["Code"]
    ec2.create_tags(Resources=[template], Tags=[{"Key": "b", "Value": "2"}])
    ec2.delete_tags(Resources=[template], Tags=[{"Key": "a"}])
    found = ec2.describe_launch_templates(Filters=[{"Name": "tag:b", "Values": ["2"]}])["LaunchTemplates"]
    assert [item["Tags"] for item in found] == [[{"Key": "b", "Value": "2"}]]
    ec2.modify_launch_template(LaunchTemplateId=DEMO_TEMPLATE, DefaultVersion="2")
    pages = ec2.get_paginator("describe_launch_template_versions").paginate(
        Versions=["$Latest", "$Default"], PaginationConfig={"PageSize": 1}
    )
    assert sorted(pages.search("LaunchTemplateVersions[].VersionNumber")) == [1, 2, 2, 4]
    return template


def check_images_and_types() -> None:
    image_id = ssm.get_parameter(Name=IMAGE_PARAMETER)["Parameter"]["Value"]
    assert ssm.get_parameters(Names=[IMAGE_PARAMETER, "/none"])["InvalidParameters"] == ["/none"]
    image = ec2.describe_images(ImageIds=[image_id], Owners=["amazon"])["Images"][0]
    assert (image["OwnerId"], image["State"], image["Public"]) == ("602401143452", "available", True)
    assert image["BlockDeviceMappings"][0]["DeviceName"] == image["RootDeviceName"]
    large, gpu = ec2.describe_instance_types(InstanceTypes=["t3.large", "g5g.xlarge"])["InstanceTypes"]
    assert (large["VCpuInfo"]["DefaultVCpus"], large["MemoryInfo"]["SizeInMiB"]) == (2, 8192)
    assert large["NetworkInfo"]["Ipv4AddressesPerInterface"] == 12
    assert (gpu["ProcessorInfo"]["SupportedArchitectures"], gpu["GpuInfo"]["Gpus"][0]["Count"]) == (["arm64"], 1)


def list_private_subnets() -> list[str]:
    assert eks.list_clusters()["clusters"] == ["demo"]
    vpc = eks.describe_cluster(name="demo")["cluster"]["resourcesVpcConfig"]
    assert ec2.describe_security_groups(GroupIds=[vpc["clusterSecurityGroupId"]])["SecurityGroups"][0]["Description"]
    subnets = ec2.describe_subnets(SubnetIds=vpc["subnetIds"])["Subnets"]
    private = [subnet["SubnetId"] for subnet in subnets if not subnet["MapPublicIpOnLaunch"]]
    (table,) = ec2.describe_route_tables(Filters=[{"Name": "association.subnet-id", "Values": private}])["RouteTables"]
    assert table["Associations"] and table["Routes"][1]["NatGatewayId"]
    return private


def create_and_update_group(template: str) -> Json:
    role = iam.get_role(RoleName=NODE_ROLE)["Role"]["Arn"]
    eks.create_nodegroup(**GROUP, nodeRole=role, subnets=list_private_subnets(), launchTemplate={"id": template})
    (profile,) = iam.list_instance_profiles_for_role(RoleName=NODE_ROLE)["InstanceProfiles"]
    assert profile["InstanceProfileName"].startswith("eks-") and profile["Roles"][0]["Arn"] == role
    update_id = eks.update_nodegroup_version(**GROUP, launchTemplate={"id": template, "version": "2"})["update"]["id"]
    assert eks.describe_update(name="demo", nodegroupName="pool", updateId=update_id)["update"]["status"] == "Successful"
    assert eks.list_updates(name="demo", nodegroupName="pool", maxResults=5)["updateIds"] == [update_id]
    arn = eks.describe_nodegroup(**GROUP)["nodegroup"]["nodegroupArn"]
    eks.update_nodegroup_config(**GROUP, scalingConfig={"maxSize": 5})
    eks.tag_resource(resourceArn=arn, tags={"a": "1", "b": "2", "c/d": "3"})
    eks.untag_resource(resourceArn=arn, tagKeys=["a", "c/d"])
    group: Json = eks.describe_nodegroup(**GROUP)["nodegroup"]
    assert (group["launchTemplate"]["version"], group["tags"]) == ("2", {"b": "2"})
    return group


def check_auto_scaling_actions(name: str) -> None:
    resource = {"ResourceId": name, "ResourceType": "auto-scaling-group"}
    tag = {**resource, "Key": "a", "Value": "", "PropagateAtLaunch": False}
    autoscaling.create_or_update_tags(Tags=[tag])
    autoscaling.set_desired_capacity(AutoScalingGroupName=name, DesiredCapacity=3)
    (group,) = autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=[name])["AutoScalingGroups"]
    assert tag in group["Tags"] and len({instance["AvailabilityZone"] for instance in group["Instances"]}) > 1
    autoscaling.delete_tags(Tags=[tag])
    tagged = autoscaling.describe_auto_scaling_groups(Filters=[{"Name": "tag-key", "Values": ["a"]}])
    assert tagged["AutoScalingGroups"] == []
    instance = group["Instances"][0]["InstanceId"]
    autoscaling.terminate_instance_in_auto_scaling_group(InstanceId=instance, ShouldDecrementDesiredCapacity=True)
    hook = {"AutoScalingGroupName": name, "LifecycleHookName": "drain"}
    transition = "autoscaling:EC2_INSTANCE_TERMINATING"
    autoscaling.put_lifecycle_hook(**hook, LifecycleTransition=transition, HeartbeatTimeout=60)
    hooks = autoscaling.describe_lifecycle_hooks(AutoScalingGroupName=name)["LifecycleHooks"]
    assert sorted(item["HeartbeatTimeout"] for item in hooks) == [60, 1800, 1800]
    autoscaling.delete_lifecycle_hook(**hook)


def check_role_actions() -> None:
    role, policy = {"RoleName": "guest"}, "arn:aws:iam::aws:policy/ReadOnlyAccess"
    trust = {"Statement": [{"Effect": "Allow", "Action": "sts:*", "Principal": {"AWS": "*"}}]}
    arn = iam.create_role(**role, AssumeRolePolicyDocument="{}", Tags=[{"Key": "a", "Value": "1"}])["Role"]["Arn"]
    iam.update_assume_role_policy(**role, PolicyDocument=json.dumps(trust))
    iam.tag_role(**role, Tags=[{"Key": "b", "Value": "2"}])
    iam.untag_role(**role, TagKeys=["a"])
    iam.put_role_permissions_boundary(**role, PermissionsBoundary=iam.get_policy(PolicyArn=policy)["Policy"]["Arn"])
    found = iam.get_role(**role)["Role"]
    assert (found["AssumeRolePolicyDocument"], found["Tags"]) == (trust, [{"Key": "b", "Value": "2"}])
    assert found["PermissionsBoundary"]["PermissionsBoundaryArn"] == policy
    iam.delete_role_permissions_boundary(**role)
    iam.attach_role_policy(**role, PolicyArn=policy)
    assert iam.list_attached_role_policies(**role)["AttachedPolicies"][0]["PolicyName"] == "ReadOnlyAccess"
    iam.detach_role_policy(**role, PolicyArn=policy)
    session = {"RoleArn": arn, "RoleSessionName": "test"}
    assert sts.assume_role(**session)["Credentials"]["Expiration"]
    assert sts.assume_role_with_web_identity(**session, WebIdentityToken="token")["Credentials"]["AccessKeyId"]
    assert sts.get_caller_identity()["Account"] in arn
    iam.delete_role(**role)


def check_cluster_actions() -> None:
    name, principal_arn = "other", sts.get_caller_identity()["Arn"]
    eks.create_cluster(
        name=name,
        roleArn=iam.get_role(RoleName=NODE_ROLE)["Role"]["Arn"],
        resourcesVpcConfig={"subnetIds": [subnet["SubnetId"] for subnet in ec2.describe_subnets()["Subnets"]]},
        accessConfig={"authenticationMode": "API"},
    )
    update_id = eks.update_cluster_version(name=name, version="1.35")["update"]["id"]
    assert eks.describe_update(name=name, updateId=update_id)["update"]["status"] == "Successful"
    entry = {"clusterName": name, "principalArn": principal_arn}
    eks.create_access_entry(**entry, kubernetesGroups=["viewers"])
    assert eks.describe_access_entry(**entry)["accessEntry"]["kubernetesGroups"] == ["viewers"]
    assert eks.list_access_entries(clusterName=name)["accessEntries"] == [principal_arn]
    eks.delete_access_entry(**entry)
    eks.delete_cluster(name=name)
    assert eks.list_clusters()["clusters"] == ["demo"]


def check_error_codes() -> None:
    for call, parameters, code in [
        (eks.describe_nodegroup, GROUP, "ResourceNotFoundException"),
        (ec2.describe_launch_templates, {"LaunchTemplateIds": ["lt-1"]}, "InvalidLaunchTemplateId.Malformed"),
        (iam.get_role, {"RoleName": "none"}, "NoSuchEntity"),
        (ssm.get_parameter, {"Name": "/none"}, "ParameterNotFound"),
    ]:
        try:
            call(**parameters)
        except ClientError as error:
            assert error.response["Error"]["Code"] == code, error
        else:
            raise AssertionError(f"expected {code}")


check_template_fields_round_trip()
check_images_and_types()
check_auto_scaling_actions(create_and_update_group(create_template())["resources"]["autoScalingGroups"][0]["name"])
eks.delete_nodegroup(**GROUP)
assert eks.list_nodegroups(clusterName="demo")["nodegroups"] == []
check_role_actions()
check_cluster_actions()
check_error_codes()
json.dump(sent_parameters, sys.stdout)
