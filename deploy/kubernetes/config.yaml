apiVersion: apps/v1
kind: Deployment
metadata: {name: config}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: config}}
  template:
    metadata: {labels: {app.kubernetes.io/component: config}}
    spec:
      containers:
        - name: capmesh
          args: [serve, config]
          env:
            - {name: CAPMESH_LISTEN, value: "0.0.0.0:7411"}
            - {name: CAPMESH_MESH_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: mesh-key}}}
            - {name: CAPMESH_ENCRYPTION_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: encryption-key}}}
          startupProbe: {grpc: {port: 7411, service: liveness}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {grpc: {port: 7411, service: liveness}, timeoutSeconds: 5}
          readinessProbe: {grpc: {port: 7411}, periodSeconds: 5, timeoutSeconds: 3}
          resources: {requests: {cpu: 100m, memory: 64Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: config}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: config}
  ports: [{name: grpc, port: 7411}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: config}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/component: config}}
