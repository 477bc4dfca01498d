#!/bin/sh
# Unpacks Debian 11's podman and Ganesha, which holdfast has to refuse. Nothing is installed on the host.
set -eu

prefix=/var/cache/holdfast-tests/debian-11
[ ! -d $prefix/bin ] || exit 0
echo "Unpacking Debian 11's podman and Ganesha in $prefix" >&2
rm -rf $prefix
mkdir -p $prefix/apt/partial $prefix/new
cd $prefix

echo "deb ${DEBIAN_MIRROR:-http://deb.debian.org/debian} bullseye main" >sources.list
apt() {
	apt-get -qq -o APT::Sandbox::User=root -o Dir::Etc::SourceList=$prefix/sources.list -o Dir::Etc::SourceParts=/dev/null \
		-o Dir::State::Lists=$prefix/apt -o Dir::Cache=$prefix/apt -o Dir::State::status=/dev/null "$@"
}
apt update
apt download podman nfs-ganesha libntirpc3.4 liburcu6 libnfsidmap2
for file in ./*.deb; do dpkg-deb --extract "$file" root; done
rm -r ./*.deb apt

libraries=$prefix/root/lib/x86_64-linux-gnu:$prefix/root/usr/lib/x86_64-linux-gnu:$prefix/root/usr/lib/ganesha
for program in podman ganesha.nfsd; do
	printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s "$@"\n' $libraries $prefix/root/usr/bin/$program >new/$program
done
chmod +x new/*
mv new bin
