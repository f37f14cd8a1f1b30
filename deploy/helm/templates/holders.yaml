apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-holder
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: {{ .Release.Name }}-holder
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9300"}
      labels:
        app.kubernetes.io/name: {{ .Release.Name }}-holder
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {{ toJson .Values.holder.nodeSelector }}
      tolerations: {{ toJson .Values.holder.tolerations }}
      # For the node's RoCE addresses, and for shared memory with engines that are on its network too.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # Longer than the drain.
      terminationGracePeriodSeconds: 75
      {{- if .Values.holder.keepSegment }}
      # The node's own tmpfs, since an emptyDir goes with its pod.
      volumes:
        - name: segments
          hostPath: {path: /dev/shm/{{ .Release.Namespace }}-{{ .Release.Name }}, type: DirectoryOrCreate}
      {{- end }}
      containers:
        - name: holder
          image: {{ include "mooncake.image" . }}
          command:
            - mooncake_client
            - --master_server_address=$(MOONCAKE_MASTER)
            # It listens on every address, and advertises the node's. The brackets allow IPv6.
            - --bind_address=0.0.0.0
            - --host=[$(NODE_IP)]:12300
            - --port=50052
            - --global_segment_size={{ .Values.holder.segmentGiB }}GiB
            - --protocol={{ .Values.protocol }}
            - --drain_timeout=60s
            - --enable_http_server
            - --http_port=9300
            {{- range .Values.holder.flags }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            {{- include "mooncake.env" . | nindent 12 }}
            {{- if .Values.holder.keepSegment }}
            - {name: MC_STORE_SEGMENT_DIR, value: /segments}
          volumeMounts:
            - {name: segments, mountPath: /segments}
            {{- end }}
          ports:
            - {name: data, containerPort: 12300}
            - {name: standalone, containerPort: 50052}
            - {name: http, containerPort: 9300}
          # No liveness probe: /health fails without a master, and a restart would lose the segment's values.
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:
            {{- $memory := printf "%dGi" (add1 .Values.holder.segmentGiB) }}
            requests: {cpu: "2", memory: {{ $memory }} }
            limits: {{ merge (dict "memory" $memory) .Values.rdmaDevices | toJson }}
          securityContext:
            # Only root keeps IPC_LOCK, and shared memory needs the engines' user.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
            seccompProfile: {type: RuntimeDefault}
