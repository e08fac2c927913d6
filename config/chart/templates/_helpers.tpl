{{- define "ekspool.labels" -}}
app.kubernetes.io/name: ekspool
app.kubernetes.io/instance: {{ .Values.name }}
{{- end }}

{{/* The namespace and labels of a namespaced object. */}}
{{- define "ekspool.metadata" -}}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "ekspool.labels" . | nindent 2 }}
{{- end }}

{{- define "ekspool.monitoringMetadata" -}}
{{ include "ekspool.metadata" . }}
{{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What the init container and the operator's have in common. */}}
{{- define "ekspool.container" -}}
{{- with .Values.image -}}
image: {{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
resources:
  {{- toYaml .Values.resources | nindent 2 }}
{{- end }}
