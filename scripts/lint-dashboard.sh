#!/bin/sh
# Lints and type-checks the dashboard's scripts. It needs Node.js; building holdfast does not.
set -eu
cd "$(dirname "$0")/../core/api/dashboard"

if ! cmp -s package-lock.json node_modules/.installed; then
	npm ci --ignore-scripts --no-audit --no-fund --loglevel error
	cp package-lock.json node_modules/.installed
fi
node_modules/.bin/tsc --project .
node_modules/.bin/eslint .
node_modules/.bin/prettier --check --log-level warn static documents.d.ts
