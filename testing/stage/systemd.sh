# Runs systemd as pid 1 of new namespaces, rooted in the caller's cgroup, with
# only a system bus and the units in /run/units. It shares /run with the caller,
# and can write nowhere else.
set -e
mkdir -p /run/units /run/dbus
cat >/run/units/default.target <<EOF
[Unit]
Wants=dbus.socket dbus.service
EOF
for target in sysinit basic shutdown; do echo '[Unit]' >/run/units/$target.target; done
cat >/run/units/dbus.socket <<EOF
[Socket]
ListenStream=/run/dbus/system_bus_socket
EOF
cat >/run/units/dbus.service <<EOF
[Unit]
Requires=dbus.socket
[Service]
ExecStart=/usr/bin/dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation
EOF
exec unshare --mount --pid --cgroup --ipc --fork --kill-child --mount-proc sh -ec '
	mkdir -p /run/dev
	mount -t tmpfs -o mode=755 dev /run/dev
	for device in null zero random urandom; do cp -a /dev/$device /run/dev/; done
	mount --move /run/dev /dev
	for dir in /tmp /dev/shm /run/lock; do mount -t tmpfs -o X-mount.mkdir tmp $dir; done
	mount -o remount,bind,ro /sys
	mount -t tmpfs cover /sys/fs/cgroup
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	mount --bind -o ro /proc/sys /proc/sys
	mount -o remount,bind,ro /
	exec env -i container=test SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/run/none \
		setpriv --bounding-set -sys_boot,-sys_time,-sys_module,-sys_admin --inh-caps -all /lib/systemd/systemd --log-target=null
'
