{{- if and .Values.aws.roleArn .Values.aws.credentialsSecret }}
{{- fail "set aws.roleArn or aws.credentialsSecret, not both: the Secret's credentials take precedence over the role" }}
{{- end }}
{{- if and .Values.allowAdditionalPolicies (not .Values.createRoles) }}
{{- fail "allowAdditionalPolicies requires createRoles" }}
{{- end }}
{{- $caBundle := .Values.caBundle | default dict }}
{{- if and $caBundle.configMap $caBundle.secret }}
{{- fail "set caBundle.configMap or caBundle.secret, not both" }}
{{- end }}
{{- $hasCaBundle := or $caBundle.configMap $caBundle.secret }}
{{- range .Values.extraEnv }}
{{- if and $.Values.aws.region (eq .name "AWS_REGION") }}
{{- fail "set aws.region or AWS_REGION in extraEnv, not both" }}
{{- end }}
{{- if and $hasCaBundle (has .name (list "SSL_CERT_FILE" "SSL_CERT_DIR")) }}
{{- fail (printf "set caBundle or %s in extraEnv, not both" .name) }}
{{- end }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Values.name }}
  {{- include "ekspool.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # The webhooks fail closed, so an upgrade keeps every replica until its successor is ready.
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "ekspool.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "ekspool.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Values.name }}
      # The preStop pause, and up to 25 s for the operator to finish its reconciles.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "ekspool.labels" . | nindent 14 }}
      {{- range $key, $value := pick .Values "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      initContainers:
        - name: crds
          {{- include "ekspool.container" . | nindent 10 }}
          args: [crds, install]
      containers:
        - name: manager
          {{- include "ekspool.container" . | nindent 10 }}
          args:
            - run
            - --name={{ .Values.name }}
            - --claim={{ .Values.claim }}
            - --identity-namespace={{ .Values.identityNamespace }}
            - --log-format={{ .Values.log.format }}
            {{- with .Values.watchNamespace }}
            - --namespace={{ . }}
            {{- end }}
            {{- with .Values.watchFilter }}
            - --watch-filter={{ . }}
            {{- end }}
            {{- range .Values.standaloneNamespaces }}
            - --standalone-namespace={{ .name }}{{ with .roleArn }}={{ . }}{{ end }}
            {{- end }}
            {{- if (.Values.capa).exemptManagedPools }}
            - --exempt-managed-pools
            {{- end }}
            {{- if .Values.createRoles }}
            - --create-roles
            {{- end }}
            {{- if .Values.allowAdditionalPolicies }}
            - --allow-additional-policies
            {{- end }}
            {{- if .Values.certManager.enabled }}
            - --webhook-cert-dir=/etc/ekspool/tls
            {{- end }}
            {{- /* `helm upgrade --reuse-values` leaves a new value unset. */}}
            {{- if eq (toString .Values.monitoring.poolMetrics) "false" }}
            - --no-pool-metrics
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- if .Values.aws.credentialsSecret }}
            - name: AWS_SHARED_CREDENTIALS_FILE
              value: /etc/ekspool/aws/credentials
            {{- end }}
            {{- with .Values.aws.region }}
            - name: AWS_REGION
              value: {{ quote . }}
            {{- end }}
            {{- if $hasCaBundle }}
            - name: SSL_CERT_FILE
              value: /etc/ekspool/ca-bundle/ca.crt
            # SSL_CERT_FILE alone would replace the image's authorities.
            - name: SSL_CERT_DIR
              value: /etc/ssl/certs
            {{- end }}
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            {{- with .Values.log.filter }}
            - name: RUST_LOG
              value: {{ quote . }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: webhook
              containerPort: 9443
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
          # Keep serving admission until this pod is removed from the Service's endpoints.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
      {{- $volumes := dict }}
      {{- with .Values.aws.credentialsSecret }}
      {{- $_ := set $volumes "aws" (dict "secret" (dict "secretName" .)) }}
      {{- end }}
      {{- if .Values.certManager.enabled }}
      {{- $_ := set $volumes "tls" (dict "secret" (dict "secretName" (printf "%s-webhook-tls" .Values.name))) }}
      {{- end }}
      {{- $caItems := list (dict "key" ($caBundle.key | default "ca.crt") "path" "ca.crt") }}
      {{- with $caBundle.configMap }}
      {{- $_ := set $volumes "ca-bundle" (dict "configMap" (dict "name" . "items" $caItems)) }}
      {{- end }}
      {{- with $caBundle.secret }}
      {{- $_ := set $volumes "ca-bundle" (dict "secret" (dict "secretName" . "items" $caItems)) }}
      {{- end }}
      {{- with $volumes }}
          volumeMounts:
            {{- range $volume, $_ := . }}
            - name: {{ $volume }}
              mountPath: /etc/ekspool/{{ $volume }}
              readOnly: true
            {{- end }}
      volumes:
        {{- range $volume, $source := . }}
        - name: {{ $volume }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
      {{- end }}
