#!/bin/sh
# Unpacks Debian's kernel into .tools/guest for testing/guest and gives it an
# initial RAM disk. Nothing is installed on the host.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
guest=$root/.tools/guest
PATH=$PATH:/usr/sbin:/sbin

for program in apt-get busybox cpio depmod xz; do
	command -v $program >/dev/null || { echo "Without $program, tests in a QEMU guest are skipped." && exit 0; }
done
kernel_package() {
	apt-cache depends linux-image-amd64 2>/dev/null | awk '/Depends: linux-image-/ { print $2; exit }'
}

if [ ! -e "$guest/vmlinuz" ]; then
	if [ "$(id -u)" = 0 ]; then apt-get update -qq; fi
	package=$(kernel_package)
	[ -n "$package" ] || { echo "Without Debian's linux-image-amd64, tests in a QEMU guest are skipped." && exit 0; }
	echo "Unpacking $package in $guest"
	rm -rf "$guest"
	mkdir -p "$guest"
	cd "$guest"
	apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package"
	dpkg-deb --extract ./*.deb kernel
	rm ./*.deb
	[ -d kernel/lib ] || ln -s usr/lib kernel/lib
	depmod --basedir kernel "$(ls kernel/lib/modules)"
	ln -s kernel/boot/vmlinuz-* vmlinuz
fi

cd "$guest"
# Emulated, the kernel takes seconds to unpack itself. Its header says where the packed part is.
if [ ! -e vmlinux ]; then
	setup_sectors=$(od -An -tu1 -j 497 -N 1 vmlinuz)
	payload_offset=$(od -An -tu4 -j 584 -N 4 vmlinuz)
	tail -c +$(((setup_sectors + 1) * 512 + payload_offset + 1)) vmlinuz >payload
	xz --decompress --single-stream <payload >vmlinux.new || cp vmlinuz vmlinux.new # QEMU boots either
	mv vmlinux.new vmlinux
	rm payload
fi

if [ ! -e initrd ] || [ -n "$(find "$root/testing/guest/init.sh" "$root/scripts/fetch-guest-kernel.sh" -newer initrd)" ]; then
	rm -rf ramdisk
	mkdir -p ramdisk/bin ramdisk/modules
	cp "$(command -v busybox)" ramdisk/bin/
	install "$root/testing/guest/init.sh" ramdisk/init
	modprobe --dirname kernel --set-version "$(ls kernel/lib/modules)" --all --show-depends \
		virtio_pci virtio_blk virtio_net virtio_console 9pnet_virtio 9p overlay crc32c_generic ext4 i6300esb |
		awk '/^insmod/ && !seen[$2]++ { print $2 }' |
		while read -r module; do
			name=$(basename "$module" .xz)
			xz --decompress --stdout --force "$module" >"ramdisk/modules/$name"
			echo "$name"
		done >ramdisk/modules/order
	(cd ramdisk && find . | cpio --quiet --create --format newc) >initrd.new
	mv initrd.new initrd
	rm -rf ramdisk
fi
