#!/usr/bin/env bash
# usage: deb.sh BINARY DIR
# Packs a binary as a Debian package in DIR, and prints the package's path.
set -euo pipefail
binary=$(realpath "$1") out=$(realpath -m "$2")
source=$(dirname "$(readlink -f "$0")")/..
version=$("$binary" --version | cut -d' ' -f2)
maintainer=${DEBEMAIL:+${DEBFULLNAME:-capmesh} <$DEBEMAIL>}
maintainer=${maintainer:-$(git -C "$source" log -1 --format='%an <%ae>')}

umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
docs=debian/capmesh/usr/share/doc/capmesh
install -d debian/capmesh/DEBIAN "$docs/docs" "$docs/examples/notes" "$out"
install -D --strip "$binary" debian/capmesh/usr/bin/capmesh
install -m 644 "$source/README.md" "$docs"
install -m 644 "$source"/docs/*.md "$docs/docs"
install -m 644 "$source/capabilities/examples/tenant.yaml" "$docs/examples"
install -m 644 "$source"/capabilities/examples/notes/{manifest.yaml,server.py} "$docs/examples/notes"

cat >debian/control <<END
Source: capmesh
Section: net
Priority: optional
Maintainer: $maintainer

Package: capmesh
Architecture: any
Depends: \${shlibs:Depends}, bubblewrap (>= 0.8), ca-certificates, postgresql (>= 14)
Recommends: git, python3, python3-venv
Suggests: nodejs, npm
Description: host for MCP tools, with sandboxes, quota and settings
 capmesh lets a backend give each of its tenants' AI agents a set of tools.
 It runs MCP servers in bubblewrap sandboxes, and enforces their manifests.
END
# dpkg-gencontrol reads the version from here. In Debian's order a pre-release needs a tilde.
printf 'capmesh (%s) unstable; urgency=medium\n\n  * Built from source.\n\n -- %s  %s\n' \
  "${version/-/\~}" "$maintainer" "$(date -R)" >debian/changelog
dpkg-shlibdeps debian/capmesh/usr/bin/capmesh
dpkg-gencontrol -Pdebian/capmesh
(cd debian/capmesh && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
package=$out/$(cut -d' ' -f1 debian/files)
dpkg-deb --root-owner-group -Zgzip --build debian/capmesh "$package" >&2
echo "$package"
