apiVersion: apps/v1
kind: Deployment
metadata: {name: store}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: store}}
  template:
    metadata: {labels: {app.kubernetes.io/component: store}}
    spec:
      containers:
        - name: capmesh
          args: [serve, store]
          env:
            - {name: CAPMESH_LISTEN, value: "0.0.0.0:7413"}
            - {name: CAPMESH_MESH_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: mesh-key}}}
            - {name: CAPMESH_DATABASE_URL, valueFrom: {secretKeyRef: {name: capmesh, key: database-url}}}
          startupProbe: {grpc: {port: 7413, service: liveness}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {grpc: {port: 7413, service: liveness}, timeoutSeconds: 5}
          readinessProbe: {grpc: {port: 7413}, periodSeconds: 5, timeoutSeconds: 3}
          resources: {requests: {cpu: 100m, memory: 64Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: store}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: store}
  ports: [{name: grpc, port: 7413}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: store}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/component: store}}
