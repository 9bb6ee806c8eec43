apiVersion: apps/v1
kind: Deployment
metadata: {name: gateway}
spec:
  selector: {matchLabels: {app.kubernetes.io/component: gateway}}
  template:
    metadata: {labels: {app.kubernetes.io/component: gateway}}
    spec:
      containers:
        - name: capmesh
          args: [serve, gateway, --http, "0.0.0.0:7401"]
          env:
            - {name: CAPMESH_LISTEN, value: "0.0.0.0:7417"}
            - {name: CAPMESH_MESH_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: mesh-key}}}
            - {name: CAPMESH_ALLOW_HOST, value: "gateway,gateway.capmesh,gateway.capmesh.svc,gateway.capmesh.svc.cluster.local"}
          startupProbe: {grpc: {port: 7417, service: liveness}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {grpc: {port: 7417, service: liveness}, timeoutSeconds: 5}
          readinessProbe: {grpc: {port: 7417}, periodSeconds: 5, timeoutSeconds: 3}
          resources: {requests: {cpu: 100m, memory: 64Mi}}
          # It answers until the Service has stopped sending it connections.
          lifecycle: {preStop: {sleep: {seconds: 5}}}
---
apiVersion: v1
kind: Service
metadata: {name: gateway}
spec:
  selector: {app.kubernetes.io/component: gateway}
  ports: [{name: http, port: 7401}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: gateway}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/component: gateway}}
