{{- $worker := .Values.worker }}
{{- $mounts := include "gpurefit.secretMounts" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpurefit.metadata" (list . "gpurefit" $worker.labels) | nindent 2 }}
  {{- with $worker.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  replicas: {{ $worker.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "gpurefit.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpurefit.labels" (list . $worker.podLabels) | nindent 8 }}
      annotations:
        {{- /* Identity webhooks act only when a pod is created. The policy is reread, and needs no restart. */}}
        {{- $identity := dict "checksum/identity" (toJson .Values.serviceAccount | sha256sum) }}
        {{- merge $identity $worker.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ quote .Values.serviceAccount.name }}
      {{- /* They would add GPUREFIT_* variables of their own. */}}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $worker.terminationGracePeriodSeconds }}
      {{- with $worker.podSecurityContext }}
      securityContext: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with $worker.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $worker.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $worker.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $worker.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if $worker.topologySpreadConstraints }}
      topologySpreadConstraints: {{- toYaml $worker.topologySpreadConstraints | nindent 8 }}
      {{- else if $worker.spread }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gpurefit.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: worker
          image: {{ include "gpurefit.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [worker]
          {{- $given := list }}
          {{- range $worker.env }}{{ $given = append $given .name }}{{ end }}
          env:
            {{- /* Server-side apply refuses a name that is there twice. */}}
            {{- range include "gpurefit.environment" . | fromYamlArray }}
            {{- if not (has .name $given) }}
            {{- list . | toYaml | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- with $worker.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with $worker.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ $worker.port }}}
            {{- if .Values.alertReceiver.enabled }}
            - {name: alerts, containerPort: {{ .Values.alertReceiver.port }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          {{- with $worker.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with $worker.securityContext }}
          securityContext: {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- range $volume, $mount := $mounts }}
            - {name: {{ $volume }}, mountPath: {{ quote $mount.mountPath }}, readOnly: true}
            {{- end }}
      volumes:
        {{- /* One on disk would block gpurefit's own drain of the node that a worker runs on. */}}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        {{- range $volume, $mount := $mounts }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $mount.secretName }}}
        {{- end }}
