{{- range $name, $port := dict "webhook" 443 "metrics" 8080 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Values.name }}-{{ $name }}
  {{- include "ekspool.metadata" $ | nindent 2 }}
    app.kubernetes.io/component: {{ $name }}
spec:
  selector:
    {{- include "ekspool.labels" $ | nindent 4 }}
  ports:
    - name: {{ $name }}
      port: {{ $port }}
      targetPort: {{ $name }}
{{- end }}
