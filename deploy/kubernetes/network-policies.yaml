# Nothing passes unless a policy here allows it. Every RPC still needs its key.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: mesh}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/name: capmesh}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {matchLabels: {app.kubernetes.io/name: capmesh}}}]
      ports: [{port: 7400}, {port: 7411, endPort: 7416}]
  egress:
    - to: [{podSelector: {matchLabels: {app.kubernetes.io/name: capmesh}}}]
    - ports: [{port: 53, protocol: UDP}, {port: 53}]
    # An OTLP collector in the cluster.
    - to: [{namespaceSelector: {}}]
      ports: [{port: 4317}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: clients}
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [gateway, registry, config, quota, store, providers]}
      - {key: app.kubernetes.io/name, operator: In, values: [capmesh]}
  policyTypes: [Ingress]
  ingress:
    - from: [{namespaceSelector: {matchLabels: {capmesh-client: "true"}}}]
      ports: [{port: 7400, endPort: 7401}, {port: 7411, endPort: 7413}, {port: 7416}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: database}
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [registry, store, providers]}
      - {key: app.kubernetes.io/name, operator: In, values: [capmesh]}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 5432}]
---
# Remote servers, children's egress, connectors, OAuth issuers, webhooks, and an identity provider's keys.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: internet}
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [registry, config, supervisor, providers]}
      - {key: app.kubernetes.io/name, operator: In, values: [capmesh]}
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]}
