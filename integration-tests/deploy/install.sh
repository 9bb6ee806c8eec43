#!/usr/bin/env bash
# usage: install.sh [FLAG...]
# Installs the last commit with `cargo install --git`, and runs `capmesh demo` elsewhere as an ordinary user.
set -euo pipefail
source=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
cd "$work"
cargo install --locked --git "file://$source" --rev "$(git -C "$source" rev-parse HEAD)" --root "$work" "$@" capmesh

ordinary=()
((EUID)) || ordinary=(setpriv --reuid=nobody --regid=nogroup --clear-groups)
"${ordinary[@]}" env -i PATH="$work/bin:$PATH" sh -c 'id && capmesh demo'
