#!/usr/bin/env bash
# Builds both commands without cgo, and writes an archive for each platform and
# their checksums.
#
# Usage: deploy/build.sh [DIR [OS/ARCH...]]
# DIR must be new or empty; the default is dist, in the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
out=${1:-$root/dist}
[ $# -gt 1 ] || set -- "$out" linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
shift

mkdir -p "$out"
out=$(cd "$out" && pwd)
if [ -n "$(ls -A "$out")" ]; then
  echo "$out is not empty" >&2
  exit 1
fi
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

cd "$root"
for platform; do
  echo "building for $platform" >&2
  mkdir "$stage/new"
  CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} \
    go build -trimpath -buildvcs=true -ldflags='-s -w' -o "$stage/new/" ./cmd/raftwood ./cmd/logbench
  version=$(go version -m "$stage/new/raftwood" | awk '$1 == "mod" { gsub(/[()]/, "", $3); print $3 }')
  name=raftwood-$version-${platform/\//-}
  mv "$stage/new" "$stage/$name"
  cp README.md deploy/raftwood.{conf,service} "$stage/$name"
  tar -C "$stage" -czf "$stage/$name.tar.gz" "$name"
done

# Only now, since a new file in the checkout would mark the later builds as changed.
mv "$stage"/*.tar.gz "$out"
cd "$out"
if command -v sha256sum >/dev/null; then sum=(sha256sum); else sum=(shasum -a 256); fi
"${sum[@]}" raftwood-*.tar.gz | tee SHA256SUMS
