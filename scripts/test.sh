#!/bin/sh
# Usage: test.sh PACKAGES [GO TEST FLAG...]
# Packages that run a lab or a guest depend on timing, so they go last. Labs mostly
# wait and guests mostly compute, so one of each runs at a time. An emulated machine
# that has a watchdog to feed gets the processors to itself.
set -eu

patterns=$1
shift

# shellcheck disable=SC2086 # one word a pattern
imports=$(go list -f '{{.ImportPath}} {{join .Imports " "}} {{join .TestImports " "}} {{join .XTestImports " "}} ' $patterns)
guest='holdfast/testing/guest '
lab='holdfast/testing/lab '
watchdog='holdfast/testing/suite/watchdog '
unit_packages=$(echo "$imports" | grep -v -e "$guest" -e "$lab" | cut -d' ' -f1)
lab_packages=$(echo "$imports" | grep "$lab" | grep -v "$guest" | cut -d' ' -f1)
guest_packages=$(echo "$imports" | grep "$guest" | grep -v "$watchdog" | cut -d' ' -f1)
watchdog_package=$(echo "$imports" | grep "$watchdog" | cut -d' ' -f1)

run() {
	go test -json -timeout 25m "$@" || echo '{"Action": "abort"}'
}

# shellcheck disable=SC2086 # one word a package
{
	[ -z "$unit_packages" ] || run $unit_packages "$@"
	[ -z "$guest_packages" ] || run -p 1 -count 1 $guest_packages "$@" &
	[ -z "$lab_packages" ] || run -p 1 -parallel 3 -count 1 $lab_packages "$@"
	wait
	[ -z "$watchdog_package" ] || run -count 1 "$watchdog_package" "$@"
} | testreport
