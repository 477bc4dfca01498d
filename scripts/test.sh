#!/usr/bin/env bash
# Usage: test.sh PACKAGES [GO TEST FLAG...]
# Three streams of tests run side by side, so that two processors are enough:
#   - what only computes takes, at the lowest priority, the time that the others leave;
#   - guests mostly compute, so they run one package at a time. The longest package of labs follows them;
#   - the other unit tests, and then the other labs, mostly wait. At most six labs run at once.
# An emulated machine that has a watchdog to feed gets the processors to itself, at the end.
#
# Packages that have goroutines are tested under the race detector. That is too slow
# for a guest, so their files that boot one say "//go:build !race", and run without it.
# The detector needs cgo; osusergo keeps users looked up as in the shipped binaries, which have none.
set -eu
cd "$(dirname "$0")/.."

patterns=$1
shift
flags=("$@")

module=$(go list -m)
# shellcheck disable=SC2086 # one word a pattern
listing=$(go list -f '{{.ImportPath}} {{join .Imports " "}} {{join .TestImports " "}} {{join .XTestImports " "}}' $patterns)

computing=() racing=() unit=() labs=() longest=() guests=() partly_guests=() guest_tests=() alone=()
while read -r package imports; do
	dir=.${package#"$module"}
	imports=" $imports "
	if [[ $dir != ./testing/* ]] && grep -qE '^\s*go (func|[A-Za-z.]+\()|\.Go\(' "$dir"/*.go; then
		racing+=("$dir")
		if files=$(grep -lx '//go:build !race' "$dir"/*_test.go 2>/dev/null); then
			partly_guests+=("$dir")
			# shellcheck disable=SC2086 # one word a file
			mapfile -t -O "${#guest_tests[@]}" guest_tests < <(sed -nE 's/^func (Test\w+).*/\1/p' $files)
		fi
	elif [[ $dir = ./testing/suite/reservations || $dir = ./testing/suite/drbd || $dir = ./testing/suite/arm64 ]]; then
		[ -z "${HOLDFAST_SLOW_TESTS:-}" ] || alone+=("$dir")
	elif [[ $dir = ./testing/suite/watchdog ]]; then
		alone+=("$dir")
	elif [[ $dir = ./testing/suite/e2e ]]; then
		longest+=("$dir")
	elif [[ $imports = *" $module/testing/guest "* ]]; then
		guests+=("$dir")
	elif [[ $imports = *" $module/testing/lab "* ]]; then
		labs+=("$dir")
	elif [[ $dir =~ ^\./(core/(model|config|engine)|testing/sim)(/|$) ]]; then
		computing+=("$dir")
	else
		unit+=("$dir")
	fi
done <<<"$listing"

# Usage: run [GO TEST FLAG...] -- [PACKAGE...]
# The linter has run vet. GOGC speeds up the compiler; neither it nor cgo is for the tests and what they build.
run() {
	local options=()
	while [ "$1" != -- ]; do options+=("$1") && shift; done
	shift
	[ $# = 0 ] ||
		GOGC=400 nice -n "${niceness:-0}" go test -json -vet off -timeout 30m -exec 'env -u GOGC CGO_ENABLED=0' \
			"${options[@]}" "$@" "${flags[@]}" || echo '{"Action": "abort"}'
}

{
	niceness=19 run -- "${computing[@]}" &
	{
		run -p 1 -count 1 -- "${guests[@]}"
		run -p 1 -count 1 -run "^($(IFS='|' && echo "${guest_tests[*]}"))\$" -- "${partly_guests[@]}"
		run -parallel 2 -count 1 -- "${longest[@]}"
	} &
	run -- "${unit[@]}"
	CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 run -p 3 -race -tags osusergo -- "${racing[@]}"
	run -p 2 -parallel 2 -count 1 -- "${labs[@]}"
	wait
	run -p 1 -count 1 ${HOLDFAST_SLOW_TESTS:+-timeout 90m} -- "${alone[@]}"
} | testreport
