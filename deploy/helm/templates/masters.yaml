apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-master
spec:
  clusterIP: None
  # No master is ready before they have found each other, nor while one is down.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: {{ .Release.Name }}-master
  ports:
    - {name: rpc, port: 50051}
    - {name: http, port: 9003}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}-master
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}-master
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-master
spec:
  serviceName: {{ .Release.Name }}-master
  replicas: {{ .Values.master.replicas }}
  # A new group forms only when all of its members run.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}-master
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9003"}
      labels:
        app.kubernetes.io/name: {{ .Release.Name }}-master
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: {{ .Release.Name }}-master
      containers:
        - name: master
          image: {{ include "mooncake.image" . }}
          command:
            - mooncake_master
            # It listens on every address, and advertises its own name among the peers.
            - --rpc_address=0.0.0.0
            - --rpc_port=50051
            - --peers=$(MOONCAKE_MASTER)
            - --metrics_host=0.0.0.0
            - --metrics_port=9003
            # The root of a volume may hold files of its own.
            - --data_dir=/var/lib/mooncake/master
            {{- range .Values.master.flags }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "mooncake.env" . | nindent 12 }}
          ports:
            - {name: rpc, containerPort: 50051}
            - {name: http, containerPort: 9003}
          # Loading a large snapshot takes a while.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          resources: {{ toJson .Values.master.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/mooncake}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.master.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.master.storage }} }
