#!/bin/sh
# Usage: test.sh PACKAGES [GO TEST FLAG...]
# Packages that run a lab or a guest depend on timing, so they go last. They
# mostly wait, so a few run side by side.
set -eu

patterns=$1
shift

# shellcheck disable=SC2086 # one word a pattern
imports=$(go list -f '{{.ImportPath}} {{join .Imports " "}} {{join .TestImports " "}} {{join .XTestImports " "}} ' $patterns)
timed='holdfast/testing/(lab|guest) '
unit_packages=$(echo "$imports" | grep -Ev "$timed" | cut -d' ' -f1)
lab_packages=$(echo "$imports" | grep -E "$timed" | cut -d' ' -f1)

run() {
	go test -json -timeout 25m "$@" || echo '{"Action": "abort"}'
}

# shellcheck disable=SC2086 # one word a package
{
	[ -z "$unit_packages" ] || run $unit_packages "$@"
	[ -z "$lab_packages" ] || run -p 2 -parallel 3 -count 1 $lab_packages "$@"
} | testreport
