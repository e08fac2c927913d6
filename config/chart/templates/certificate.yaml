{{- if .Values.certManager.enabled }}
{{- $name := .Values.name }}
{{- if not .Values.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-self-signed
  {{- include "ekspool.metadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
# A long-lived CA keeps ca.crt the same while the replicas pick up a renewed certificate at different times.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-ca
  {{- include "ekspool.metadata" . | nindent 2 }}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: 87600h
  issuerRef:
    name: {{ $name }}-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $name }}-ca
  {{- include "ekspool.metadata" . | nindent 2 }}
spec:
  ca:
    secretName: {{ $name }}-ca
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}-webhook
  {{- include "ekspool.metadata" . | nindent 2 }}
spec:
  secretName: {{ $name }}-webhook-tls
  dnsNames:
    - {{ $name }}-webhook.{{ .Release.Namespace }}.svc
  issuerRef:
    {{- .Values.certManager.issuerRef | default (dict "name" (printf "%s-ca" $name)) | toYaml | nindent 4 }}
{{- end }}
