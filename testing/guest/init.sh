#!/bin/busybox sh
# A guest's pid 1. The kernel passes it the variables that are on its command line.
set -e
if [ $$ != 1 ] || [ -z "$holdfast_guest" ]; then
	echo "This runs only as pid 1 of a test guest." >&2
	exit 1
fi

# The second stage, on the real root: run each job that the host names, and report its status.
if [ "$1" = serve ]; then
	set +e
	until [ -e /dev/vport*p1 ]; do usleep 10000; done
	exec 3<>"$(echo /dev/vport*p1)"
	echo ready 0 >&3
	while read -r job; do
		{
			setsid sh "$shared/$job" 3>&-
			echo "$job $?" >&3
		} &
	done <&3 &
	wait # which also reaps orphans
	exit
fi

/bin/busybox --install -s /bin
for module in $(cat /modules/order); do
	# Some modules serve only processors that this one is not.
	insmod "/modules/$module" 2>/dev/null || true
done

mkdir -p /host /changes /new
plan9=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $plan9,ro,cache=loose host /host
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
# Without root, the host's setuid programs belong to nobody, and would lose the guest's root.
mount -t overlay -o nosuid,lowerdir=/host,upperdir=/changes/upper,workdir=/changes/work root /new

cd /new
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t devtmpfs devtmpfs dev
mount -t tmpfs -o mode=755 tmpfs run
mkdir -p dev/pts dev/shm lib/modules persistent "./$shared"
mount -t devpts devpts dev/pts
mount -t tmpfs tmpfs dev/shm
mount -o bind "/host$modules" lib/modules
mount -t 9p -o $plan9 shared "./$shared"
mount -t ext4 dev/vda persistent
# Opening one of these loads its module.
mknod dev/fuse c 10 229
mknod dev/loop-control c 10 237
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

echo "$name" >proc/sys/kernel/hostname
echo "$machine_id" >etc/machine-id
echo +cpu +cpuset +io +memory +pids >sys/fs/cgroup/cgroup.subtree_control
ip link set lo up
if [ -n "$address" ]; then
	echo 0 >proc/sys/net/ipv6/conf/eth0/accept_dad
	ip address add "$address/24" dev eth0
	ip address add "$address6/64" dev eth0
	ip link set eth0 up
fi

cp /bin/busybox /init run/
exec switch_root /new /run/busybox sh /run/init serve
