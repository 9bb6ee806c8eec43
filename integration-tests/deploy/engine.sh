#!/usr/bin/env bash
# usage: engine.sh CACHE BINARY COMMAND...
# Runs a command beside a Docker engine of its own, which has no network beyond loopback and ends with the command.
# It can pull nothing, so the variables that compose.yaml reads name stand-ins made from Debian's packages.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
cache=$1 binary=$2

if (($$ != 1)); then
  packages=$(sed -n 's/^ARG PACKAGES="\(.*\)"/\1/p' "$here/../../deploy/Dockerfile")
  ENGINE_DIR=$(mktemp -d)
  trap 'rm -rf "$ENGINE_DIR"' EXIT
  base=$cache/base-$(cksum <<<"$packages" | cut -d' ' -f1).tar
  if [[ ! -f $base ]]; then
    # shellcheck disable=SC2086
    "$here/debian.sh" "$cache/debian" "$ENGINE_DIR/base" $packages postgresql
    tar -C "$ENGINE_DIR/base" -cf "$base.new" .
    mv "$base.new" "$base"
  fi
  ENGINE_DIR=$ENGINE_DIR ENGINE_BASE=$base unshare --net --mount --pid --kill-child --mount-proc "$0" "$@"
  exit
fi

ip link set lo up
mount -t tmpfs tmpfs /run
export DOCKER_HOST=unix://$ENGINE_DIR/socket DOCKER_CONFIG=$ENGINE_DIR/client
unset DOCKER_CONTEXT
mkdir -p "$DOCKER_CONFIG/cli-plugins"
ln -s "$(command -v docker-compose)" "$DOCKER_CONFIG/cli-plugins/"
echo '{}' >"$ENGINE_DIR/daemon.json"
# The engine keeps an identity there.
[[ ! -d /etc/docker ]] || mount -t tmpfs tmpfs /etc/docker
dockerd --host "$DOCKER_HOST" --config-file "$ENGINE_DIR/daemon.json" --data-root "$ENGINE_DIR/data" \
  --exec-root /run/docker --pidfile /run/docker.pid >"$ENGINE_DIR/log" 2>&1 &
engine=$!
trap 'kill $engine; wait $engine' EXIT
for try in {1..120}; do
  docker version >/dev/null 2>&1 && break
  if ((try == 120)) || ! kill -0 $engine; then tail "$ENGINE_DIR/log"; exit 1; fi
  sleep 0.5
done

export BASE_IMAGE=stand-in/debian RUST_IMAGE=stand-in/debian BINARY_IMAGE=stand-in/binary POSTGRES_IMAGE=stand-in/postgres
docker import "$ENGINE_BASE" $BASE_IMAGE >/dev/null
tar -C "${binary%/*}" --transform 's/.*/capmesh/' -c "${binary##*/}" | docker import - $BINARY_IMAGE >/dev/null
DOCKER_BUILDKIT=0 docker build --quiet --tag $POSTGRES_IMAGE "$here/postgres" >/dev/null
"${@:3}"
