#!/bin/sh
# Usage: dist.sh DIR ARCH...
# Builds a .deb, an .rpm and a tarball in DIR for each of Go's architectures.
# VERSION overrides the source's, and FORMATS narrows "deb rpm tar".
set -eu
umask 022

mkdir -p "$1"
out=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/.."
top=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -R packaging/scripts "$work/"

export CGO_ENABLED=0
VERSION=${VERSION:-$(sed -n 's/^var version = "\(.*\)"$/\1/p' cmd/holdfast/main.go)}
export VERSION

# Go links only what is stale in .tools/dist.
build() { GOOS=linux GOARCH=$1 go build -tags urfave_cli_no_docs -ldflags "-s -w -X main.version=$VERSION" -o ".tools/dist/$1/" "$2"; }

host=$(go env GOHOSTARCH)
build "$host" ./cmd/holdfast
".tools/dist/$host/holdfast" man >"$work/holdfast.8"
gzip -9n "$work/holdfast.8"

for ARCH; do
	export ARCH
	root=$work/$ARCH
	build "$ARCH" ./cmd/...
	for command in cmd/*; do
		install -D ".tools/dist/$ARCH/${command#cmd/}" "$root/usr/bin/${command#cmd/}"
	done
	while read -r from to; do
		install -D -m 644 "$from" "$root/$to"
	done <<-EOF
		packaging/agent.conf etc/holdfast/agent.conf
		packaging/holdfast.service usr/lib/systemd/system/holdfast.service
		packaging/alerts.yml usr/share/doc/holdfast/alerts.yml
		cmd/holdfast/completions/bash usr/share/bash-completion/completions/holdfast
		cmd/holdfast/completions/zsh usr/share/zsh/site-functions/_holdfast
		cmd/holdfast/completions/fish usr/share/fish/vendor_completions.d/holdfast.fish
		$work/holdfast.8.gz usr/share/man/man8/holdfast.8.gz
	EOF
	cp -R docs/. "$root/usr/share/doc/holdfast/"

	for format in ${FORMATS:-deb rpm tar}; do
		if [ "$format" = tar ]; then
			tar -C "$root" --owner 0 --group 0 --sort name -czf "$out/holdfast_${VERSION}_linux_$ARCH.tar.gz" etc usr
		else
			(cd "$root" && "$top/scripts/tool.sh" nfpm package --config "$top/packaging/nfpm.yaml" --packager "$format" --target "$out/")
		fi
	done
done
