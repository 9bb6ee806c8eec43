# Two replicas of each service. docs/deployment.md says what an overlay must add.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: capmesh

labels:
  - pairs: {app.kubernetes.io/name: capmesh}
    includeSelectors: true

resources:
  - namespace.yaml
  - gateway.yaml
  - registry.yaml
  - config.yaml
  - quota.yaml
  - store.yaml
  - providers.yaml
  - supervisor.yaml
  - network-policies.yaml

patches:
  - path: every-pod.yaml
    target: {kind: Deployment|StatefulSet}

configMapGenerator:
  - name: capmesh
    literals:
      - CAPMESH_LOG_FORMAT=json
      - CAPMESH_REGISTRY_ADDRESS=dns:///registry-replicas:7400
      - CAPMESH_CONFIG_ADDRESS=dns:///config:7411
      - CAPMESH_QUOTA_ADDRESS=dns:///quota:7412
      - CAPMESH_STORE_ADDRESS=dns:///store:7413
      - CAPMESH_HOSTDESK_ADDRESS=dns:///supervisor:7414
      - CAPMESH_PROVIDERS_ADDRESS=dns:///providers:7416
      # By name and not by IP address, so that calls return to their volume when a pod comes back.
      - CAPMESH_SUPERVISOR_ADDRESS=supervisor-0.supervisor:7415,supervisor-1.supervisor:7415
