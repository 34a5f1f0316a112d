# Four workers of eight slots, which clients name as --workers dns:es-worker:7070.
# Push the image of distributed/Containerfile and name it below. Make the keys as docs/workers.md
# says, for the host DNS:es-worker. Running clients then follow a change of `replicas`.
#   kubectl create secret generic es-worker --from-file=worker.crt --from-file=worker.key --from-file=token
#   kubectl apply -f distributed/kubernetes.yaml
apiVersion: v1
kind: Service
metadata:
  name: es-worker
spec:
  clusterIP: None # The pool needs each worker's own address, not a load balancer.
  publishNotReadyAddresses: true
  selector: {app: es-worker}
  ports:
    - {name: grpc, port: 7070}
    - {name: metrics, port: 7071}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: es-worker
spec:
  serviceName: es-worker
  replicas: 4
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: es-worker}
  template:
    metadata:
      labels: {app: es-worker}
    spec:
      terminationGracePeriodSeconds: 45
      # Bubblewrap seldom works in a pod, so the nodes need Landlock (Linux 5.13 or later).
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: worker
          image: registry.example/es-inliner
          command:
            - es_worker
            - --listen=0.0.0.0:7070
            - --slots=8
            - --max_memory_mb=2048
            - --tls_cert=/keys/worker.crt
            - --tls_key=/keys/worker.key
            - --token_file=/keys/token
            - --metrics_listen=0.0.0.0:7071
          env:
            - {name: ES_INLINER_CACHE, value: /cache}
          resources:
            # --slots times --max_memory_mb, and 2 GiB for the worker itself. Change them together.
            requests: {cpu: "8", memory: 18Gi}
            limits: {memory: 18Gi}
          readinessProbe:
            tcpSocket: {port: 7070} # Kubernetes' own gRPC probe does not speak TLS.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: cache, mountPath: /cache}
      volumes:
        - name: keys
          secret: {secretName: es-worker, defaultMode: 0440}
        - name: cache
          emptyDir: {sizeLimit: 6Gi}
