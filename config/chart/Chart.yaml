apiVersion: v2
name: ekspool
description: A Kubernetes operator that turns AWSManagedMachinePool objects into EKS managed node groups
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [eks, cluster-api, node-groups, launch-templates]
