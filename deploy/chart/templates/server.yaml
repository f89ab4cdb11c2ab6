{{- $server := list . "server" }}
{{- if not (or .Values.apiKey.secret .Values.env.NOLAN_ALLOW_NO_KEY) }}
{{- fail "apiKey.secret is empty: name a Secret, or set env.NOLAN_ALLOW_NO_KEY to \"1\" to serve with no key" }}
{{- end }}
{{- $claim := .Values.modelCache.existingClaim }}
{{- if and .Values.modelCache.persistent (not $claim) }}
{{- $claim = printf "%s-models" (include "nolan.name" .) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "nolan.metadata" (list . "models") | nindent 2 }}
spec:
  accessModes: [{{ .Values.modelCache.accessMode }}]
  {{- with .Values.modelCache.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ .Values.modelCache.size }}}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nolan.metadata" $server | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  minReadySeconds: 35  # cluster DNS may cache for 30, and the balancer must know a new pod before an old one goes
  progressDeadlineSeconds: {{ add .Values.startupSeconds 900 }}  # the image must be pulled first
  strategy:
    rollingUpdate: {{ toJson .Values.rollingUpdate }}
  selector:
    matchLabels:
      {{- include "nolan.selector" $server | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "nolan.selector" $server | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "nolan.pod" $server | nindent 6 }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      {{- $tolerations := .Values.tolerations }}
      {{- $resources := deepCopy .Values.resources }}
      {{- if .Values.gpus }}
      {{- $tolerations = append $tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule") }}
      {{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" .Values.gpus)) }}
      {{- end }}
      tolerations: {{ toJson $tolerations }}
      containers:
        - name: server
          image: "{{ required "image.repository is required: build docker/Dockerfile and push it to a registry of yours" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [nolan, serve]
          args:
            - {{ quote .Values.model }}
            - --host=0.0.0.0
            - --max-num-seqs={{ .Values.maxNumSeqs }}
            - --max-num-queued-reqs={{ int64 .Values.maxRequests }}
            - --nolan-max-body-mb={{ .Values.maxBodyMb }}
            - --shutdown-timeout={{ .Values.drainSeconds }}
            {{- if gt (int .Values.gpus) 1 }}
            - --tensor-parallel-size={{ .Values.gpus }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- range $name, $from := dict "VLLM_API_KEY" .Values.apiKey "HF_TOKEN" .Values.hubToken }}
            {{- if $from.secret }}
            - name: {{ $name }}
              valueFrom:
                secretKeyRef: {name: {{ quote $from.secret }}, key: {{ quote $from.key }}}
            {{- end }}
            {{- end }}
            {{- $names := append .Values.httpRoute.hostnames .Values.ingress.host | compact | join "," }}
            {{- $defaults := dict "NOLAN_REQUIRE_GPU" (ternary "1" "0" (gt (int .Values.gpus) 0)) "NOLAN_SERVER_NAMES" $names }}
            {{- range $name, $value := mergeOverwrite $defaults .Values.env }}
            - {name: {{ quote $name }}, value: {{ quote $value }}}
            {{- end }}
          resources: {{ toJson $resources }}
          {{- include "nolan.container" . | nindent 10 }}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: {{ div .Values.startupSeconds 5 }}
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 3
          livenessProbe:  # patient, as a restart costs minutes
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: models, mountPath: /cache}
            - {name: home, mountPath: /home/vllm}
            - {name: tmp, mountPath: /tmp}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - name: models
          {{- if $claim }}
          persistentVolumeClaim: {claimName: {{ quote $claim }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: {{ .Values.sharedMemory }}}
---
# Headless: its SRV records give the balancer each ready pod.
apiVersion: v1
kind: Service
metadata:
  {{- include "nolan.metadata" $server | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "nolan.selector" $server | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
