#!/usr/bin/env bash
# usage: setup.sh CACHE
# Runs `./dev setup` on a bare Debian, and starts each program that the tests and .ci/run take from Debian.
# The system stays in CACHE/setup, to look into.
set -euo pipefail
root=$1/setup
rm -rf "$root"
"$(dirname "$0")/debian.sh" "$1/debian" "$root"

install -D dev "$root/capmesh/dev"
# `./dev` asks for Rust, and nothing is built here.
install "$(command -v cargo)" "$root/usr/local/bin/"

unshare --mount --pid --fork --root "$root" --mount-proc env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin bash -ec '
/capmesh/dev setup
for program in cc c++ bwrap setpriv flock find tar gzip git curl psql pg_dump pg_restore pgbouncer node npm chromium \
  docker-registry java /usr/lib/postgresql/*/bin/initdb; do
  "$program" --version >/dev/null
done
openssl version >/dev/null
which awk >/dev/null
/usr/bin/python3 -m venv /tmp/venv
/usr/bin/python3 -c "import zoneinfo; zoneinfo.ZoneInfo(\"Asia/Tokyo\")"
radicale --config "" --storage-filesystem-folder /tmp/radicale --verify-storage
echo "Every program starts."
' </dev/null
