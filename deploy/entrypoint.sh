#!/bin/sh
# Runs capmesh. Each /run/keys/NAME/value becomes the variable NAME, unless that is set.
set -eu
for file in /run/keys/*/value; do
  name=$(basename "${file%/value}")
  if [ -e "$file" ] && [ -z "$(printenv "$name")" ]; then
    value=$(cat "$file")
    export "$name=$value"
  fi
done
exec capmesh "$@"
