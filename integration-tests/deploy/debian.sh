#!/usr/bin/env bash
# usage: debian.sh CACHE DIR [PACKAGE...]
# Makes DIR a minimal Debian 12 with these packages, which may be .deb files. CACHE keeps the bare system.
set -euo pipefail
cache=$1 root=$2
shift 2

if [[ ! -d $cache ]]; then
  rm -rf "$cache.new"
  mkdir -p "$cache.new"
  unshare --mount debootstrap --variant=minbase bookworm "$cache.new" >"$cache.log" || { tail "$cache.log"; exit 1; }
  # No package starts its daemon.
  printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$cache.new/usr/sbin/policy-rc.d"
  mv "$cache.new" "$cache"
fi

cp -a "$cache" "$root"
cp /etc/resolv.conf /etc/hosts "$root/etc/"
packages=()
for package; do
  if [[ $package == *.deb ]]; then
    cp "$package" "$root/tmp/"
    package=/tmp/${package##*/}
  fi
  packages+=("$package")
done
unshare --mount --pid --fork --root "$root" --mount-proc env DEBIAN_FRONTEND=noninteractive LC_ALL=C.UTF-8 sh -ec \
  'apt-get update -qq; apt-get install -y -qq --no-install-recommends "$@"; apt-get clean' - "${packages[@]}" \
  >"$root.log" 2>&1 || { tail -20 "$root.log"; exit 1; }
