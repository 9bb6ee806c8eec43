#!/usr/bin/env bash
# Gives deploy/kubernetes to a real API server and its controllers, in a network of their own. No node runs the pods.
set -euo pipefail
manifests=$(dirname "$(readlink -f "$0")")/../../deploy/kubernetes
if (($$ != 1)); then
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  unshare --net --pid --kill-child --mount-proc "$0" "$work"
  exit
fi

cd "$1"
ip link set lo up
openssl genrsa -out accounts.key 2048
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
etcd >etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir . --token-auth-file tokens.csv \
  --bind-address 127.0.0.1 --advertise-address 192.0.2.1 --service-cluster-ip-range 10.96.0.0/16 \
  --service-account-issuer https://localhost --service-account-key-file accounts.key \
  --service-account-signing-key-file accounts.key >api.log 2>&1 &
export KUBECONFIG=$PWD/config
{
  kubectl config set-cluster own --server https://127.0.0.1:6443 --insecure-skip-tls-verify
  kubectl config set-credentials own --token "$token"
  kubectl config set-context own --cluster own --user own --namespace capmesh
  kubectl config use-context own
} >/dev/null

await() {
  for _ in {1..120}; do
    if "$@" >/dev/null 2>&1; then return; fi
    sleep 1
  done
  tail ./*.log
  echo "gave up on: $*" >&2
  return 1
}
has_pods() { (($(kubectl get pods --no-headers | wc -l) == 14)); }

await kubectl get --raw /readyz
kube-controller-manager --kubeconfig config --leader-elect=false --secure-port 0 >controllers.log 2>&1 &
kubectl apply --validate=strict --warnings-as-errors --kustomize "$manifests"
await has_pods
echo "The pods that fall short of the restricted level:"
kubectl label --dry-run=server --overwrite namespace capmesh pod-security.kubernetes.io/enforce=restricted 2>&1 | tee short
[[ $(grep -c '^Warning' short) == 2 ]]
grep -q '^Warning: supervisor-0 (and 1 other pod)' short
echo passed
