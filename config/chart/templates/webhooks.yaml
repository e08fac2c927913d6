{{- range list "Mutating" "Validating" }}
---
# Intentionally empty: the operator writes the entries, and uninstalling removes them.
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}WebhookConfiguration
metadata:
  name: {{ $.Values.name }}
  labels:
    {{- include "ekspool.labels" $ | nindent 4 }}
{{- end }}
---
# Its name sorts before CAPA's. It has entries only while CAPA serves a newer API version.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: 0-{{ .Values.name }}
  labels:
    {{- include "ekspool.labels" . | nindent 4 }}
