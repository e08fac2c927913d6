# What `ekspool plan` and `ekspool status` read. Apply it in each namespace that has pools.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ekspool-plan
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmanagedmachinepools]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinepools]
    verbs: [get, list]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [awsmanagedcontrolplanes]
    verbs: [get]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [eksconfigs]
    verbs: [get]
  # For user data and bootstrap data. This includes CAPA's <cluster>-kubeconfig Secrets, which grant administrator access
  # to the workload clusters. Add resourceNames to exclude them, or remove the rule if no pool uses a Secret.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ekspool-plan
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ekspool-plan
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: ekspool-plan
