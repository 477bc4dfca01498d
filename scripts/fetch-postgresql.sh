#!/bin/sh
# Installs conda-forge's PostgreSQL for the tests of the newest version. It does not go
# in .tools, since the user postgres may not be able to reach the checkout.
set -eu

prefix=/var/cache/holdfast-tests/postgresql-18
[ ! -x $prefix/bin/postgres ] || exit 0
if [ "$(id -u)" != 0 ] || ! conda=$(command -v micromamba || command -v conda); then
	echo "Not installing PostgreSQL 18: that needs root, and micromamba or conda." >&2
	exit 0
fi

echo "Installing PostgreSQL 18 in $prefix" >&2
umask 022
rm -rf $prefix
"$conda" create --quiet --yes --prefix $prefix --override-channels --channel conda-forge postgresql=18 >&2
