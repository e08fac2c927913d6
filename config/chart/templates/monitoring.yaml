{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Values.name }}
  {{- include "ekspool.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "ekspool.labels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      {{- /* Otherwise the operator's namespace replaces the pool's in the label `namespace`. */}}
      honorLabels: true
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Values.name }}
  {{- include "ekspool.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | replace "JOB" (printf "%s-metrics" .Values.name) | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.name }}-dashboard
  {{- include "ekspool.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  ekspool.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
