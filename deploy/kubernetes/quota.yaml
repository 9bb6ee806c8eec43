apiVersion: apps/v1
kind: Deployment
metadata: {name: quota}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: quota}}
  template:
    metadata: {labels: {app.kubernetes.io/component: quota}}
    spec:
      containers:
        - name: capmesh
          args: [serve, quota]
          env:
            - {name: CAPMESH_LISTEN, value: "0.0.0.0:7412"}
            - {name: CAPMESH_MESH_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: mesh-key}}}
          startupProbe: {grpc: {port: 7412, service: liveness}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {grpc: {port: 7412, service: liveness}, timeoutSeconds: 5}
          readinessProbe: {grpc: {port: 7412}, periodSeconds: 5, timeoutSeconds: 3}
          resources: {requests: {cpu: 100m, memory: 64Mi}}
---
apiVersion: v1
kind: Service
metadata: {name: quota}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: quota}
  ports: [{name: grpc, port: 7412}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: quota}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/component: quota}}
