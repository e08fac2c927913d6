apiVersion: eks.services.k8s.aws/v1alpha1
kind: Nodegroup
metadata:
  name: values
  namespace: infra
  annotations:
    services.k8s.aws/region: eu-west-1
    eks.services.k8s.aws/force-update-version: "true"
spec:
  name: Values
  clusterName: demo
  amiType: AL2023_x86_64_STANDARD
  capacityType: SPOT
  clientRequestToken: abc
  diskSize: 40
  instanceTypes: [t3.large]
  labels: {tier: web}
  nodeRole: arn:aws:iam::123456789012:role/eks/nodes
  releaseVersion: 1.34.2-20260101
  remoteAccess: {ec2SshKey: ops, sourceSecurityGroups: [sg-1]}
  scalingConfig: {minSize: 1, maxSize: 3, desiredSize: 2}
  subnets: [subnet-1]
  tags: {team: web}
  taints: [{key: gpu, effect: NO_SCHEDULE}]
  updateConfig: {maxUnavailablePercentage: 20}
  version: "1.34"
  warmPool: {}
---
apiVersion: eks.services.k8s.aws/v1alpha1
kind: Nodegroup
metadata:
  name: references
  annotations:
    eks.services.k8s.aws/desired-size-managed-by: external-autoscaler
spec:
  name: references
  clusterRef: {from: {name: main}}
  nodeRoleRef: {from: {name: nodes}}
  subnetRefs: [{from: {name: a, namespace: network}}]
  remoteAccess: {ec2SshKey: ops, sourceSecurityGroupRefs: [{from: {name: bastion}}]}
  scalingConfig: {minSize: 1, maxSize: 3, desiredSize: 2}
---
apiVersion: eks.services.k8s.aws/v1alpha1
kind: Cluster
metadata: {name: main}
spec: {name: prod}
---
apiVersion: iam.services.k8s.aws/v1alpha1
kind: Role
metadata: {name: nodes}
spec: {name: prod-nodes}
---
apiVersion: ec2.services.k8s.aws/v1alpha1
kind: Subnet
metadata: {name: a, namespace: network}
status: {subnetID: subnet-2}
