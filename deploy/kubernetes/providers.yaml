apiVersion: apps/v1
kind: Deployment
metadata: {name: providers}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: providers}}
  template:
    metadata: {labels: {app.kubernetes.io/component: providers}}
    spec:
      containers:
        - name: capmesh
          args: [serve, providers]
          env:
            - {name: CAPMESH_LISTEN, value: "0.0.0.0:7416"}
            - {name: CAPMESH_MESH_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: mesh-key}}}
            - {name: CAPMESH_PROVIDER_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: provider-key}}}
            - {name: CAPMESH_ENCRYPTION_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: encryption-key}}}
            - {name: CAPMESH_DATABASE_URL, valueFrom: {secretKeyRef: {name: capmesh, key: database-url}}}
          startupProbe: {grpc: {port: 7416, service: liveness}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {grpc: {port: 7416, service: liveness}, timeoutSeconds: 5}
          readinessProbe: {grpc: {port: 7416}, periodSeconds: 5, timeoutSeconds: 3}
          resources: {requests: {cpu: 100m, memory: 64Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: providers}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: providers}
  ports: [{name: grpc, port: 7416}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: providers}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/component: providers}}
