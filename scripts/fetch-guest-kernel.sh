#!/bin/sh
# Usage: fetch-guest-kernel.sh [arm64]
# Unpacks Debian's kernel into .tools/guest, or .tools/guest-arm64, for testing/guest and gives it an
# initial RAM disk. Nothing is installed on the host.
set -eu

root=$(cd "$(dirname "$0")/.." && pwd)
arch=${1:-amd64}
guest=$root/.tools/guest${1:+-$1}
PATH=$PATH:/usr/sbin:/sbin

for program in apt-get busybox cpio depmod xz; do
	command -v $program >/dev/null || { echo "Without $program, tests in a QEMU guest are skipped." && exit 0; }
done

# For arm64, apt gets package lists of its own, so that the host's stay as they are.
apt() {
	program=apt-$1
	shift
	[ "$arch" = amd64 ] || set -- -o APT::Architecture="$arch" -o APT::Architectures="$arch" \
		-o Dir::State::Lists="$guest/apt" -o Dir::Cache="$guest/apt" -o Dir::State::status=/dev/null "$@"
	"$program" -o APT::Sandbox::User="$(id -un)" "$@"
}

if [ ! -e "$guest/vmlinuz" ]; then
	rm -rf "$guest"
	mkdir -p "$guest/apt/partial"
	if [ "$(id -u)" = 0 ] || [ "$arch" != amd64 ]; then apt get update -qq; fi
	package=$(apt cache depends "linux-image-$arch" 2>/dev/null | awk '/Depends: linux-image-/ { print $2; exit }')
	[ -n "$package" ] || { echo "Without Debian's linux-image-$arch, tests in a QEMU guest are skipped." && exit 0; }
	echo "Unpacking $package in $guest"
	cd "$guest"
	apt get download -qq "$package"
	[ "$arch" = amd64 ] || apt get download -qq busybox-static coreutils libc6
	for file in ./*.deb; do dpkg-deb --extract "$file" kernel; done
	rm -r ./*.deb apt
	[ -d kernel/lib ] || ln -s usr/lib kernel/lib
	depmod --basedir kernel "$(ls kernel/lib/modules)"
	if [ "$arch" != amd64 ]; then
		# Such a guest cannot run the host's programs, so this is also its root.
		[ -d kernel/bin ] || ln -s usr/bin kernel/bin
		(cd kernel && mkdir -p dev etc proc root run sbin sys tmp var)
		ln -s busybox kernel/bin/sh
		ln -s ../bin/busybox kernel/sbin/modprobe
		ln -s vmlinuz vmlinux
	fi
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
	cp "$(PATH=$guest/kernel/bin:$PATH command -v busybox)" ramdisk/bin/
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
