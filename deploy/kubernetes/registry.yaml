apiVersion: apps/v1
kind: Deployment
metadata: {name: registry}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: registry}}
  template:
    metadata: {labels: {app.kubernetes.io/component: registry}}
    spec:
      containers:
        - name: capmesh
          args: [serve, registry]
          env:
            - {name: CAPMESH_LISTEN, value: "0.0.0.0:7400"}
            - {name: CAPMESH_MESH_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: mesh-key}}}
            - {name: CAPMESH_ADMIN_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: admin-key}}}
            - {name: CAPMESH_DATABASE_URL, valueFrom: {secretKeyRef: {name: capmesh, key: database-url}}}
          startupProbe: {grpc: {port: 7400, service: liveness}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {grpc: {port: 7400, service: liveness}, timeoutSeconds: 5}
          readinessProbe: {grpc: {port: 7400}, periodSeconds: 5, timeoutSeconds: 3}
          resources: {requests: {cpu: 100m, memory: 128Mi}}
          # It answers until the Service has stopped sending it connections.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
---
apiVersion: v1
kind: Service
metadata: {name: registry}
spec:
  selector: {app.kubernetes.io/component: registry}
  ports: [{name: grpc, port: 7400}]
---
# For the other services, which check health themselves. A registry gets ready only once a supervisor has reached it.
apiVersion: v1
kind: Service
metadata: {name: registry-replicas}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: registry}
  ports: [{name: grpc, port: 7400}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: registry}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/component: registry}}
