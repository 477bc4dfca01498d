#!/bin/sh
# A fence agent that has the lab cut a node's power, and waits until it has.
while IFS='=' read -r key value; do
	case $key in
	action) action=$value ;;
	port) target=$value ;;
	esac
done

# ask has the lab take the action, and sets power to what the node has afterwards.
ask() {
	reply=$(mktemp -u {{.}}.XXXXXX)
	mkfifo "$reply"
	exec 3<>"$reply"
	echo "$action $target $reply" >{{.}}
	read -r power <&3
}

case $action in
monitor) ;;
off) ask ;;
status)
	ask
	echo "Status: $power"
	[ "$power" = ON ] || exit 2
	;;
metadata)
	cat <<-END
		<?xml version="1.0"?>
		<resource-agent name="fence_lab" shortdesc="The lab's power switch">
		<parameters><parameter name="port"><content type="string"/></parameter></parameters>
		<actions><action name="off"/><action name="status"/><action name="monitor"/><action name="metadata"/></actions>
		</resource-agent>
	END
	;;
*) exit 1 ;;
esac
