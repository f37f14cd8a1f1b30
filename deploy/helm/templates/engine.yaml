{{- if .Values.engine.image }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-engine
data:
  mooncake.json: |
    {"master_server_address": {{ include "mooncake.masters" . | quote }}, "protocol": {{ quote .Values.protocol }},
     "mode": "standalone-store", "global_segment_size": 0}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-engine
spec:
  selector:
    app.kubernetes.io/name: {{ .Release.Name }}-engine
  ports:
    - {name: http, port: 8000}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-engine
spec:
  replicas: {{ .Values.engine.replicas }}
  # A new pod needs the port and the GPUs of an old one.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}-engine
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ .Release.Name }}-engine
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Beside a holder, on its network and as its user, so that the two share memory.
      nodeSelector: {{ toJson .Values.holder.nodeSelector }}
      tolerations: {{ toJson .Values.holder.tolerations }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      volumes:
        - {name: settings, configMap: {name: {{ .Release.Name }}-engine}}
        - {name: shm, emptyDir: {medium: Memory}}
      containers:
        - name: vllm
          image: {{ quote .Values.engine.image }}
          command:
            - vllm
            - serve
            - {{ quote .Values.engine.model }}
            - --tensor-parallel-size={{ .Values.engine.gpus }}
            - >-
              --kv-transfer-config={"kv_connector": "MooncakeStoreConnector", "kv_role": "kv_both",
              "kv_load_failure_policy": "recompute", "kv_connector_extra_config": {"lookup_async": true}}
            {{- range .Values.engine.flags }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "mooncake.env" . | nindent 12 }}
            - {name: MOONCAKE_CONFIG_PATH, value: /etc/mooncake/mooncake.json}
          volumeMounts:
            - {name: settings, mountPath: /etc/mooncake}
            - {name: shm, mountPath: /dev/shm}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources:
            limits: {{ merge (dict "nvidia.com/gpu" .Values.engine.gpus) .Values.rdmaDevices | toJson }}
          securityContext:
            runAsUser: 0
            capabilities: {add: [IPC_LOCK]}
{{- end }}
