#!/bin/sh
# Makes the cluster's services and config maps those of this directory. Secrets stay out of git: load them with `holdfast secret set`.
set -eu
cd "$(dirname "$0")"

holdfast plan --prune .
for file in configs/*/*; do
	[ ! -f "$file" ] || holdfast configmap set "${file#configs/}" <"$file"
done
holdfast apply --prune --yes --restart --wait --timeout 10m .
