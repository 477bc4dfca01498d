#!/bin/sh
# Makes this machine the node that ./nodes says it is. Run it on the founder first, and again whenever ./nodes changes.
set -eu
cd "$(dirname "$0")"

nodes=$(grep -v -e '^#' -e '^$' nodes)
own=$(holdfast node key)
read -r founder founder_address founder_key <<END
$nodes
END

if [ "$own" = "$founder_key" ]; then
	holdfast cluster init --node "$founder" --listen "$founder_address"
else
	holdfast cluster join "$founder_address" "$founder_key"
fi
systemctl enable --now holdfast
holdfast cluster consul --wait

if [ "$own" = "$founder_key" ]; then
	echo "$nodes" | while read -r name _ key; do
		holdfast node allow "$name" "$key"
	done
fi
