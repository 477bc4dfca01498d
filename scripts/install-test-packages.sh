#!/bin/sh
# Usage: install-test-packages.sh [PACKAGE...]
# Installs the Debian packages that are missing, by default of test-packages.txt,
# starting no daemon. Where it cannot, it says what the tests will lack.
set -eu

wanted=${*:-$(sed 's/#.*//' "$(dirname "$0")/test-packages.txt" | sort -u | xargs)}

if [ "$(id -u)" != 0 ]; then
	echo "Without root, tests that need loop devices, cgroups or other users are skipped."
fi
if ! command -v apt-get >/dev/null; then
	echo "Some tests need this system's equivalents of these Debian packages: $wanted"
	exit 0
fi

missing=
for package in $wanted; do
	dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
		missing="$missing $package"
done
[ -n "$missing" ] || exit 0
if [ "$(id -u)" != 0 ]; then
	echo "Tests that need these packages are skipped:$missing"
	echo "To install them, run as root: $0"
	exit 0
fi

# Packages ask policy-rc.d before they start a daemon, and systemd's presets
# before they enable one for the next boot.
policy=/usr/sbin/policy-rc.d
preset=/run/systemd/system-preset/00-holdfast-tests.preset
restore() {
	rm -f "$preset" "$policy"
	if [ -e "$policy.saved" ] || [ -L "$policy.saved" ]; then mv "$policy.saved" "$policy"; fi
}
if [ -e "$policy" ]; then mv "$policy" "$policy.saved"; fi
trap restore EXIT
trap 'exit 1' HUP INT TERM
printf '#!/bin/sh\nexit 101\n' >"$policy"
chmod +x "$policy"
mkdir -p "$(dirname "$preset")"
echo 'disable *' >"$preset"

echo "Installing$missing"
apt-get update -qq
# shellcheck disable=SC2086 # one word a package
DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends -o DPkg::Lock::Timeout=300 $missing
