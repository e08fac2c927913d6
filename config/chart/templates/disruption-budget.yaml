{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Values.name }}
  {{- include "ekspool.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # The operator may run on nodes that it rolls: a broken replica must not block their drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "ekspool.labels" . | nindent 6 }}
{{- end }}
