# Runs dockerd with its files under /run and no networks, seeing the caller's
# cgroup as the root.
set -e
mkdir -p /run/engine/docker-etc
exec unshare --mount --cgroup sh -ec '
	mount -t tmpfs cover /sys/fs/cgroup
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	mount --bind /run/engine/docker-etc /etc/docker
	mount -t tmpfs opt /opt
	exec dockerd --data-root /run/engine/docker --storage-driver vfs --bridge none --iptables=false \
		--ip-forward=false --ip-masq=false --exec-opt native.cgroupdriver=cgroupfs --log-level fatal
'
