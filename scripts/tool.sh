#!/bin/sh
# Usage: tool.sh consul|buf|golangci-lint|nfpm|npm [ARG...]
# Runs a tool from PATH. One that is missing is first put in .tools/bin, from
# conda-forge or else from its makers.
set -eu

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH=$tools/bin:$PATH
name=$1
bundle=$name
shift

case $name in
consul) version=1.7.3 ;;
buf) version=1.66.0 package=github.com/bufbuild/buf/cmd/buf ;;
golangci-lint) version=2.12.2 package=github.com/golangci/golangci-lint/v2/cmd/golangci-lint ;;
nfpm) version=2.48.0 package=github.com/goreleaser/nfpm/v2/cmd/nfpm ;;
npm) version=22 bundle=nodejs ;;
*) echo "tool.sh: unknown tool $name" >&2 && exit 2 ;;
esac

from_conda_forge() {
	[ "$name" != nfpm ] || return # it is not there
	conda=$(command -v micromamba || command -v conda) || return
	rm -rf "$tools/conda/$name"
	"$conda" create --quiet --yes --prefix "$tools/conda/$name" --override-channels --channel conda-forge "$bundle=$version" || return
	[ "$name" != npm ] || ln -sf ../conda/npm/bin/node "$tools/bin/node"
	ln -sf "../conda/$name/bin/$name" "$tools/bin/$name"
}

from_makers() {
	if [ "$name" = consul ]; then
		# hc-install checks the release against HashiCorp's signature.
		go run github.com/hashicorp/hc-install/cmd/hc-install@v0.9.2 install -version "$version" -path "$tools/bin" consul
	elif [ "$name" = npm ]; then
		"$(dirname "$0")/install-test-packages.sh" npm && command -v npm
	else
		GOBIN=$tools/bin go install "$package@v$version"
	fi
}

if ! command -v "$name" >/dev/null; then
	echo "Installing $name $version in $tools" >&2
	mkdir -p "$tools/bin"
	from_conda_forge >&2 || from_makers >&2 || {
		echo "Could not install $name. Put it on PATH and try again." >&2
		exit 1
	}
fi
exec "$name" "$@"
