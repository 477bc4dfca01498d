# Gives podman settings and storage under /run. It makes no cgroups, which would
# not be beneath the test's own.
set -e
mkdir -p /run/engine/etc /run/engine/lib /run/engine/cni
cp /etc/containers/policy.json /run/engine/etc/
cat >/run/engine/etc/storage.conf <<EOF
[storage]
driver = "vfs"
graphroot = "/run/engine/storage"
runroot = "/run/engine/run"
EOF
cat >/run/engine/etc/registries.conf <<EOF
[[registry]]
location = "localhost:5000"
insecure = true
EOF
cat >/run/engine/etc/containers.conf <<EOF
[containers]
cgroups = "disabled"
netns = "none"
log_driver = "k8s-file"
default_ulimits = []
[network]
network_config_dir = "/run/engine/cni"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "crun"
[engine.runtimes]
crun = ["/run/engine/crun"]
EOF
# crun takes cgroup v1 or v2, but not both at once.
cat >/run/engine/crun <<'EOF'
#!/bin/sh
exec unshare --mount sh -c 'umount /sys/fs/cgroup/unified 2>/dev/null; exec /usr/bin/crun "$@"' crun "$@"
EOF
chmod +x /run/engine/crun
mount --bind /run/engine/etc /etc/containers
mount --bind /run/engine/lib /var/lib
mount -t tmpfs shm /dev/shm
