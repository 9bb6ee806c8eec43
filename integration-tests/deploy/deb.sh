#!/usr/bin/env bash
# usage: deb.sh CACHE PACKAGE
# Has apt install the package on a bare Debian, and runs `capmesh demo` there as a new user, without a network.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$(dirname "$0")/debian.sh" "$1/debian" "$work/root" "$2"

# Not chroot, under which the kernel allows no user namespace.
unshare --net --mount --pid --kill-child bash -es "$work/root" <<'END'
ip link set lo up
mount --bind "$1" "$1"
cd "$1"
mount -t proc proc proc
mount --rbind /dev dev
mount -t tmpfs tmpfs dev/shm
pivot_root . mnt
hash -r
umount --lazy /mnt
useradd --create-home visitor
su --login visitor --command 'id && capmesh demo' </dev/null
END
