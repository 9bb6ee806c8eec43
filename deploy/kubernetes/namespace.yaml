apiVersion: v1
kind: Namespace
metadata:
  name: capmesh
  labels:
    # The baseline level forbids the supervisor's `Unconfined` profiles. Every other pod meets the restricted level.
    pod-security.kubernetes.io/enforce: privileged
