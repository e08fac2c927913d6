{{- $annotations := deepCopy .Values.serviceAccountAnnotations }}
{{- with .Values.aws.roleArn }}
{{- $_ := set $annotations "eks.amazonaws.com/role-arn" . }}
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Values.name }}
  {{- include "ekspool.metadata" . | nindent 2 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Values.name }}
  labels:
    {{- include "ekspool.labels" . | nindent 4 }}
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmanagedmachinepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmanagedmachinepools/status]
    verbs: [patch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [eksconfigs]
    verbs: [get, list, watch, patch]
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [eksconfigs/status]
    verbs: [patch]
  # A bootstrap Secret's owner reference blocks the deletion of its EKSConfig.
  - apiGroups: [bootstrap.cluster.x-k8s.io]
    resources: [eksconfigs/finalizers]
    verbs: [update]
  - apiGroups: [ekspool.dev]
    resources: [rolloutsequences]
    verbs: [get, list, watch]
  - apiGroups: [ekspool.dev]
    resources: [rolloutsequences/status]
    verbs: [patch]
  # Patches notify an owner of changes, and copy an autoscaler's size into spec.replicas.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [awsmanagedcontrolplanes]
    verbs: [get, list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsclustercontrolleridentities, awsclusterroleidentities, awsclusterstaticidentities]
    verbs: [get, list, watch]
  # The UID of kube-system, the namespace selectors of identities and stages, and whether a pool's namespace is terminating.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  {{- if not .Values.watchNamespace }}
  # Bootstrap data, user data, static identities and the webhook certificate.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, patch]
  {{- end }}
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  # RBAC cannot limit create by name.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - awsmanagedmachinepools.infrastructure.cluster.x-k8s.io
      - awsmanagedmachinepooltemplates.infrastructure.cluster.x-k8s.io
      - eksconfigs.bootstrap.cluster.x-k8s.io
      - eksconfigtemplates.bootstrap.cluster.x-k8s.io
      - rolloutsequences.ekspool.dev
    verbs: [get, list, watch, update]
  # A pool that is deleted because one of these CRDs is being deleted keeps its node group.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [clusters.cluster.x-k8s.io, machinepools.cluster.x-k8s.io]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ .Values.name }}, 0-{{ .Values.name }}]
    verbs: [get, patch]
  # To notice emptied configurations, and other installations whose shards overlap this one's.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list, watch]
  {{- range $phase := list "Mutating" "Validating" }}
  {{- $name := printf "capa-%s-webhook-configuration" (lower $phase) }}
  {{- $installed := lookup "admissionregistration.k8s.io/v1" (printf "%sWebhookConfiguration" $phase) "" $name }}
  {{- /* The upgrade that disables the exemption keeps the rule, so that the operator can remove its selector. */}}
  {{- $isExempted := dig "metadata" "annotations" (printf "exemption.ekspool.dev/%s" $.Values.name) "" $installed }}
  {{- if or ($.Values.capa).exemptManagedPools $isExempted }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [{{ lower $phase }}webhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Values.name }}
  {{- include "ekspool.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  {{- if .Values.watchNamespace }}
  # RBAC cannot limit create by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Values.name }}-webhook-tls]
    verbs: [get, patch]
  {{- end }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $.Values.name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels:
    {{- include "ekspool.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $.Values.name }}
subjects:
  - kind: ServiceAccount
    name: {{ $.Values.name }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
