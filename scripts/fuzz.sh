#!/bin/sh
# Usage: fuzz.sh PACKAGES [GO TEST FLAG...]
# Runs each fuzz target of the packages in turn, as go test takes only one at a time.
# Go writes an input that fails to the package's testdata/fuzz, where it becomes a test.
set -eu

patterns=$1
shift

# The targets are read from the source: go test -list would start the lab of every suite.
# shellcheck disable=SC2086 # one word a pattern
files=$(go list -f '{{$p := .}}{{range .TestGoFiles}}{{$p.ImportPath}} {{$p.Dir}}/{{.}}
{{end}}{{range .XTestGoFiles}}{{$p.ImportPath}} {{$p.Dir}}/{{.}}
{{end}}' $patterns)
targets=$(echo "$files" | while read -r package file; do
	[ -z "$file" ] || sed -n "s|^func \(Fuzz[[:alnum:]_]*\)(.*\*testing\.F).*|$package:\1|p" "$file"
done)
[ -n "$targets" ] || { echo "no fuzz target in $patterns" >&2; exit 1; }

failed=
for target in $targets; do
	echo "== $target"
	# By default, Go would spend most of a short run on shrinking inputs that pass.
	go test "${target%:*}" -run '^$' -fuzz "^${target#*:}\$" -fuzzminimizetime 20x "$@" || failed="$failed $target"
done
[ -z "$failed" ] || { echo "failed:$failed" >&2; exit 1; }
