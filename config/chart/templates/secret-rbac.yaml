{{- /* With watchNamespace, these replace the ClusterRole's access to Secrets. */}}
{{- if .Values.watchNamespace }}
{{- $roles := dict "secrets" (dict "namespace" .Values.watchNamespace "verbs" (list "get" "list" "watch" "create" "patch")) }}
{{- /* Without CAPA, identityNamespace does not exist. lookup finds nothing at all under `helm template`. */}}
{{- if or (lookup "v1" "Namespace" "" .Values.identityNamespace) (not (lookup "v1" "Namespace" "" "kube-system")) }}
{{- $_ := set $roles "identities" (dict "namespace" .Values.identityNamespace "verbs" (list "get")) }}
{{- end }}
{{- range $purpose, $role := $roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $.Values.name }}-{{ $purpose }}
  namespace: {{ quote $role.namespace }}
  labels:
    {{- include "ekspool.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: {{ toJson $role.verbs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $.Values.name }}-{{ $purpose }}
  namespace: {{ quote $role.namespace }}
  labels:
    {{- include "ekspool.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $.Values.name }}-{{ $purpose }}
subjects:
  - kind: ServiceAccount
    name: {{ $.Values.name }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
