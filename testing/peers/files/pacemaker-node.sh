# Gives a node that has just booted its own copy of every place where Pacemaker and
# corosync write, and the lab's agents.
own={{.Own}}
mkdir -p /run/resource-agents $own/corosync $own/log
install -d -o hacluster -g haclient $own/log/pacemaker $own/pacemaker $own/pacemaker/cib $own/pacemaker/pengine $own/pacemaker/cores
[ -e $own/pacemaker/cib/cib.xml ] || install -o hacluster -g haclient -m 600 {{.Shared}}/cib.xml $own/pacemaker/cib/
if ! mountpoint -q /var/lib/pacemaker; then
	mount --bind {{.Shared}}/etc /etc/corosync
	mount --bind $own/corosync /var/lib/corosync
	mount --bind $own/log /var/log
	mount -t overlay -o ro,lowerdir={{.Shared}}/sbin:/usr/sbin agents /usr/sbin
	mount -t overlay -o ro,lowerdir={{.Shared}}/ocf:/usr/lib/ocf/resource.d agents /usr/lib/ocf/resource.d
	mount --bind $own/pacemaker /var/lib/pacemaker
fi
