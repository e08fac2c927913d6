# Inputs that were written after users' reports (../REPORTS.md). The expected results are model-labelled.
#
#   template  LaunchTemplateData of a user-provided template, with UserData as plain text
#   spec      merged into a standalone pool in cluster demo
#   expect    reject, report (a rejection or a warning), or accept (with no diagnostic)
#   mentions  text that the diagnostic must contain
#
# $endpoint, $certificate, $service_cidr, $al2023_image and $al2_image stand for the simulator's values.
- id: R51
  kind: Our MIME parser is more lenient than nodeadm's
  expect: reject
  template:
    InstanceType: m5.large
    UserData: |
      MIME-Version: 1.0
      Content-Type: multipart/mixed; boundary="PART"

      --PART
      Content-Type: text/x-shellscript
      #!/bin/bash
      echo ready
      --PART--
- id: R53
  kind: A default size is treated as a minimum
  expect: accept
  template:
    InstanceType: m5.large
    ImageId: $al2_image
    BlockDeviceMappings: [{DeviceName: /dev/xvda, Ebs: {VolumeSize: 10}}]
    UserData: |
      #!/bin/bash
      /etc/eks/bootstrap.sh demo
- id: R54
  kind: Cluster details are checked for presence, not compared with DescribeCluster
  expect: report
  mentions: name
  template:
    InstanceType: m5.large
    ImageId: $al2023_image
    UserData: |
      apiVersion: node.eks.aws/v1alpha1
      kind: NodeConfig
      spec:
        cluster: {name: staging, apiServerEndpoint: "$endpoint", certificateAuthority: "$certificate", cidr: "$service_cidr"}
- id: R55
  kind: Bottlerocket settings are checked for syntax, not for types
  expect: report
  mentions: max-pods
  spec:
    amiType: BOTTLEROCKET_x86_64
    awsLaunchTemplate: {userData: {bottlerocket: "[settings.kubernetes]\nmax-pods = \"58\"\n"}}
- id: R57
  kind: A rule is enforced on only one of several input paths
  expect: report
  mentions: taint
  spec:
    amiType: BOTTLEROCKET_x86_64
    awsLaunchTemplate: {userData: {bottlerocket: "[settings.kubernetes.node-taints]\nteam = \"data:NO_SCHEDULE\"\n"}}
- id: R59
  kind: A rule is enforced on only one of several input paths
  expect: reject
  mentions: label
  spec:
    awsLaunchTemplate: {userData: {nodeConfig: {kubelet: {flags: ["--node-labels=node-role.kubernetes.io/worker=true"]}}}}
- id: R61
  kind: A rule is enforced for managed templates only
  expect: reject
  mentions: throughput
  template:
    InstanceType: m5.large
    BlockDeviceMappings: [{DeviceName: /dev/xvda, Ebs: {VolumeSize: 50, VolumeType: io1, Iops: 1000, Throughput: 200}}]
- id: R62
  kind: A rule is enforced for instance-level security groups only
  expect: report
  mentions: security group
  template:
    InstanceType: m5.large
    NetworkInterfaces: [{DeviceIndex: 0, Groups: [sg-00000000000000003]}]
- id: R63
  kind: A setting silently lacks the expected effect
  expect: report
  mentions: /dev/xvdb
  spec:
    amiType: BOTTLEROCKET_x86_64
    awsLaunchTemplate: {rootVolume: {size: 100}}
- id: R67
  kind: A setting silently lacks the expected effect
  expect: report
  template:
    InstanceType: m5.large
    UserData: |
      MIME-Version: 1.0
      Content-Type: multipart/mixed; boundary="PART"

      --PART
      Content-Type: text/x-shellscript

      echo ready

      --PART--
- id: R68
  kind: The message names the wrong cause
  expect: reject
  mentions: amiType
  template:
    InstanceType: m5.large
    UserData: |
      [settings.kubernetes]
      max-pods = 58
- id: R70
  kind: A substring is treated as a call
  expect: accept
  spec: {amiType: WINDOWS_CORE_2022_x86_64}
  template:
    InstanceType: m5.large
    UserData: |
      <powershell>
      $scriptName = 'Start-EKSBootstrap.ps1'
      </powershell>
- id: max-unavailable
  kind: EKS rejects it (hashicorp/terraform-provider-aws issue 26535)
  expect: reject
  mentions: maxUnavailable
  spec: {updateConfig: {maxUnavailable: 9}}
