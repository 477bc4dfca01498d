#!/bin/sh
# An OCF agent for a program that stays in the foreground. The stock "anything"
# polls its stop once a second, which would be most of a move's gap.
pidfile=/run/resource-agents/$OCF_RESOURCE_INSTANCE.pid

running() { [ -e "$pidfile" ] && read -r pid <"$pidfile" && kill -0 "$pid" 2>/dev/null; }

case $1 in
start)
	running && exit
	# shellcheck disable=SC2086,SC2154 # Pacemaker sets it to a command with its arguments
	setsid $OCF_RESKEY_command </dev/null >/dev/null 2>&1 &
	echo $! >"$pidfile"
	;;
stop)
	running && kill "$pid"
	while running; do sleep 0.005; done
	rm -f "$pidfile"
	;;
monitor) running || exit 7 ;;
meta-data)
	cat <<-END
		<?xml version="1.0"?>
		<resource-agent name="program" version="1.0">
		<version>1.0</version>
		<parameters><parameter name="command" required="1"><content type="string"/></parameter></parameters>
		<actions>
		<action name="start" timeout="20s"/><action name="stop" timeout="20s"/>
		<action name="monitor" timeout="20s" interval="10s"/><action name="meta-data" timeout="5s"/>
		</actions>
		</resource-agent>
	END
	;;
*) exit 3 ;;
esac
