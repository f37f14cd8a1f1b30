# Three masters, and a holder on each node that has the label mooncake-holder=true.
# docs/deployment.md has the steps: the image, the token and the labels.
apiVersion: v1
kind: Service
metadata:
  name: mooncake-master
spec:
  clusterIP: None
  # No master is ready before they have found each other, nor while one is down.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: mooncake-master
  ports:
    - {name: rpc, port: 50051}
    - {name: http, port: 9003}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mooncake-master
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: mooncake-master
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: mooncake-master
spec:
  serviceName: mooncake-master
  replicas: 3
  # A new group forms only when all of its members run.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: mooncake-master
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mooncake-master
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
                  app.kubernetes.io/name: mooncake-master
      containers:
        - name: master
          image: mooncake-go:0.2.0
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
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            # mooncakectl reads this too.
            - name: MOONCAKE_MASTER
              value: "mooncake-master-0.mooncake-master.$(NAMESPACE).svc:50051,\
                mooncake-master-1.mooncake-master.$(NAMESPACE).svc:50051,\
                mooncake-master-2.mooncake-master.$(NAMESPACE).svc:50051"
            - name: MC_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: mooncake, key: token}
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
          resources:
            requests: {cpu: "2", memory: 4Gi}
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
        resources:
          requests: {storage: 20Gi}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mooncake-holder
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mooncake-holder
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mooncake-holder
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        mooncake-holder: "true"
      # For the node's RoCE addresses, and for shared memory with engines that are on its network too.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # Longer than the drain.
      terminationGracePeriodSeconds: 75
      # The node's own tmpfs, since an emptyDir goes with its pod. It is used only with MC_STORE_SEGMENT_DIR.
      volumes:
        - name: segments
          hostPath: {path: /dev/shm/mooncake, type: DirectoryOrCreate}
      containers:
        - name: holder
          image: mooncake-go:0.2.0
          command:
            - mooncake_client
            - --master_server_address=$(MOONCAKE_MASTER)
            # It listens on every address, and advertises the node's. The brackets allow IPv6.
            - --bind_address=0.0.0.0
            - --host=[$(NODE_IP)]:12300
            - --port=50052
            - --global_segment_size=16GiB
            - --protocol=rdma
            - --drain_timeout=60s
            - --enable_http_server
            - --http_port=9300
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            - name: MOONCAKE_MASTER
              value: "mooncake-master-0.mooncake-master.$(NAMESPACE).svc:50051,\
                mooncake-master-1.mooncake-master.$(NAMESPACE).svc:50051,\
                mooncake-master-2.mooncake-master.$(NAMESPACE).svc:50051"
            - name: MC_AUTH_TOKEN
              valueFrom:
                secretKeyRef: {name: mooncake, key: token}
            # Set this to /segments, and the node's part of the cache outlives the pod. Its memory then stays taken without one.
            - {name: MC_STORE_SEGMENT_DIR, value: ""}
          volumeMounts:
            - {name: segments, mountPath: /segments}
          ports:
            - {name: data, containerPort: 12300}
            - {name: standalone, containerPort: 50052}
            - {name: http, containerPort: 9300}
          # No liveness probe: /health fails without a master, and a restart would lose the segment's values.
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:
            # The segment and 1 GiB. For RDMA, add the resource of your device plugin to the limits.
            requests: {cpu: "2", memory: 17Gi}
            limits: {memory: 17Gi}
          securityContext:
            # Only root keeps IPC_LOCK, and shared memory needs the engines' user.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [IPC_LOCK]}
            seccompProfile: {type: RuntimeDefault}
