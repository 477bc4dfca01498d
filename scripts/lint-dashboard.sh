#!/bin/sh
# Lints and type-checks the dashboard's scripts, with tools that it installs. Building holdfast needs none of them.
set -eu
cd "$(dirname "$0")/../core/api/dashboard"
npm() { ../../../scripts/tool.sh npm "$@"; }

if ! cmp -s package-lock.json node_modules/.installed; then
	npm ci --ignore-scripts --no-audit --no-fund --loglevel error
	cp package-lock.json node_modules/.installed
fi
npm run --silent lint
