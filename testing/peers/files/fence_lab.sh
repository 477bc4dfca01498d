#!/bin/sh
# A fence agent that has the lab cut a node's power, and waits until it has.
while IFS='=' read -r key value; do
	case $key in
	action) action=$value ;;
	port) target=$value ;;
	esac
done

case $action in
monitor) ;;
off)
	reply=$(mktemp -u {{.}}.XXXXXX)
	mkfifo "$reply"
	exec 3<>"$reply"
	echo "$target $reply" >{{.}}
	read -r _ <&3
	;;
metadata)
	cat <<-END
		<?xml version="1.0"?>
		<resource-agent name="fence_lab" shortdesc="The lab's power switch">
		<parameters><parameter name="port"><content type="string"/></parameter></parameters>
		<actions><action name="off"/><action name="monitor"/><action name="metadata"/></actions>
		</resource-agent>
	END
	;;
*) exit 1 ;;
esac
