apiVersion: apps/v1
kind: StatefulSet
metadata: {name: supervisor}
spec:
  serviceName: supervisor
  podManagementPolicy: Parallel
  selector: {matchLabels: {app.kubernetes.io/component: supervisor}}
  template:
    metadata: {labels: {app.kubernetes.io/component: supervisor}}
    spec:
      # Kubernetes unmasks /proc only in a user namespace.
      hostUsers: false
      # As a sidecar, hostdesk starts before the supervisor and outlasts its calls.
      initContainers:
        - name: hostdesk
          args: [serve, hostdesk]
          env:
            - {name: CAPMESH_LISTEN, value: "0.0.0.0:7414"}
            - {name: CAPMESH_MESH_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: mesh-key}}}
            - {name: CAPMESH_PROVIDER_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: provider-key}}}
          startupProbe: {grpc: {port: 7414, service: liveness}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {grpc: {port: 7414, service: liveness}, timeoutSeconds: 5}
          readinessProbe: {grpc: {port: 7414}, periodSeconds: 5, timeoutSeconds: 3}
          resources: {requests: {cpu: 100m, memory: 64Mi}}
          image: capmesh:local
          restartPolicy: Always
          envFrom: [{configMapRef: {name: capmesh}}]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: bridge, mountPath: /run/capmesh}]
      containers:
        - name: capmesh
          args: [serve, supervisor]
          env:
            - {name: CAPMESH_LISTEN, value: "0.0.0.0:7415"}
            - {name: CAPMESH_MESH_KEY, valueFrom: {secretKeyRef: {name: capmesh, key: mesh-key}}}
          startupProbe: {grpc: {port: 7415, service: liveness}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {grpc: {port: 7415, service: liveness}, timeoutSeconds: 5}
          readinessProbe: {grpc: {port: 7415}, periodSeconds: 5, timeoutSeconds: 3}
          resources: {requests: {cpu: 100m, memory: 1Gi}}
          # bubblewrap makes a user namespace and mounts a /proc. Children get their own seccomp filter.
          securityContext:
            procMount: Unmasked
            seccompProfile: {type: Unconfined}
            appArmorProfile: {type: Unconfined}
          volumeMounts:
            - {name: bridge, mountPath: /run/capmesh}
            - {name: state, mountPath: /var/lib/capmesh}
      volumes: [{name: bridge, emptyDir: {medium: Memory}}]
  volumeClaimTemplates:
    - metadata: {name: state}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: supervisor}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: supervisor}
  ports: [{name: hostdesk, port: 7414}, {name: supervisor, port: 7415}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: supervisor}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {app.kubernetes.io/component: supervisor}}
