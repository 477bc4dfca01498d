#!/bin/sh
# Usage: dist-cli.sh DIR SYSTEM/ARCH...
# Builds the CLI alone in DIR, for workstations. VERSION overrides the source's.
set -eu

mkdir -p "$1"
out=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."
VERSION=${VERSION:-$(sed -n 's/^var version = "\(.*\)"$/\1/p' cmd/holdfast/main.go)}

for target; do
	export CGO_ENABLED=0 GOOS="${target%/*}" GOARCH="${target#*/}"
	go build -tags urfave_cli_no_docs -ldflags "-s -w -X main.version=$VERSION" \
		-o "$out/holdfast_${VERSION}_${GOOS}_$GOARCH$(go env GOEXE)" ./cmd/holdfast
done
