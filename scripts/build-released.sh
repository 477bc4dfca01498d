#!/bin/sh
# Builds the last release from git's history, with the driver of its manual, and prints the directory that has them.
set -eu
cd "$(dirname "$0")/.."
commit=166b33c # 0.1.0
built=$PWD/.tools/release-$commit

if [ ! -x "$built/holdfast-driver-link" ]; then
	if ! reason=$(git cat-file -e "$commit^{commit}" 2>&1); then
		echo "the released commit $commit is not in this checkout ($reason): clone it with its history, or run 'git fetch --unshallow'" >&2
		exit 1
	fi
	mkdir -p .tools
	work=$(mktemp -d "$built.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	git archive "$commit" | tar -x -C "$work"
	cd "$work"
	mkdir cmd/holdfast-driver-link
	awk '/^```$/ && inside { exit } inside; /^```go$/ { inside = 1 }' docs/writing-a-driver.md >cmd/holdfast-driver-link/main.go
	CGO_ENABLED=0 go build -buildvcs=false -ldflags '-s -w' -o bin/ \
		./cmd/holdfast ./cmd/holdfast-driver-app ./cmd/holdfast-driver-ip ./cmd/holdfast-driver-link ./cmd/holdfast-driver-sync
	rm -rf "$built"
	mv bin "$built"
fi
echo "$built"
