#!/bin/sh
# Usage: install-amdgpu.sh RELEASE
# Installs amdgpu-dkms and its firmware from exactly that package release, up or down. Loads nothing.
# Lists of package names and repository files are split on purpose.
# shellcheck disable=SC2046,SC2086
set -eu
. ./shared/packages.sh

release=${1:-}
case $release in *[!0-9.]*) release= ;; esac
if [ $# -ne 1 ] || ! echo "$release" | grep -Eqx '[1-9][0-9]?(\.[1-9]?[0-9]){1,3}'; then
    bad_input "expected one amdgpu package release, such as 30.20.1 or 6.3.2"
fi
case $release in *.*.0) bad_input "AMD names this release ${release%.0}, not $release" ;; esac

# Package versions end in the release: 6.3.2 as .60302 and 30.20.1 as .30200100.
code=$(echo "$release" | awk -F . '{ printf "%d%02d%02d", $1, $2, $3; if ($1 >= 10 || NF > 3) printf "%02d", $4 }')
family='^amdgpu'
release_in_url='(:/[^ #]*/amdgpu/)([0-9][0-9.]*|latest)/'

# Prints the version of a package, if it is sound and from this release.
current() {
    packages | awk -v name="$1" -v code=".$code-" '$1 == name && index($2, code) && $3 == "installed" { print $2 }'
}

# Sets $offer to a package's version in this release.
offered() {
    if [ "$manager" = apt ]; then
        output=$(apt-cache madison "$1" | awk '/Packages$/ { print $3 }')
    else
        must "list the versions of $1" dnf_do -q repoquery --qf '%{version}-%{release}\n' "$1"
    fi
    offer=$(echo "$output" | grep -F -m 1 ".$code-")
}

driver_names() {
    packages | awk '$1 ~ /^amdgpu-dkms(-firmware|-headers)?$/ { print $1 }' | sort -u
}

# Several releases share a module version; only the build number in DKMS tells them apart.
built() {
    package=$(current amdgpu-dkms)
    package=${package#*:}
    upstream=${package%%-*}
    build=${package#*-}
    dkms status -m amdgpu -k "$kernel" 2>/dev/null | grep -q -- "-${build%%.*}[.,].*: installed" || return 1
    on_disk=$(modinfo -k "$kernel" -F version amdgpu 2>/dev/null) || return 1
    [ "$on_disk" = "${upstream%.*}" ] || [ "$on_disk" = "$upstream" ]
}

# apt and dnf both ignore files that end in .orig.
restore_repositories() {
    for file in $repositories; do
        [ ! -e "$file.gpurefit.orig" ] || mv "$file.gpurefit.orig" "$file"
    done
}

if [ "$manager" = apt ]; then
    set -- /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources
else
    set -- /etc/yum.repos.d/*.repo
fi
repositories=$(grep -Els "^[^#]*$release_in_url" "$@") || true
[ -n "$repositories" ] ||
    die "no amdgpu repository is configured on this host: no $manager source has /amdgpu/<release>/ in its URL"

# Until packages change, a failure must not leave the host on a repository that may not exist.
trap restore_repositories EXIT
for file in $repositories; do
    [ -e "$file.gpurefit.orig" ] || cp -p "$file" "$file.gpurefit.orig"
    sed -E -i "/^[[:space:]]*#/! s@$release_in_url@\\1$release/@g" "$file"
done
refresh

# Name the firmware too: neither manager downgrades a dependency unasked.
names=$({ driver_names && printf '%s\n' amdgpu-dkms amdgpu-dkms-firmware; } | sort -u)
install=
for name in $names; do
    [ -z "$(current "$name")" ] || continue
    offered "$name" || die "the amdgpu repository offers no $name for release $release$stale"
    if [ "$manager" = apt ]; then
        install="$install $name=$offer"
    else
        install="$install $name-$offer"
    fi
done
if [ -n "$download_only" ]; then
    [ -z "$install" ] || [ "$manager" != apt ] || resolve "amdgpu $release" $install
    [ -z "$install" ] || download "amdgpu $release" $install
    echo "amdgpu $release is downloaded"
    exit 0
fi
prepare

trap '(lock $(driver_names)) >/dev/null 2>&1 || true' EXIT
for file in $repositories; do rm -f "$file.gpurefit.orig"; done
if [ -n "$install" ]; then
    unlock $(driver_names)
    if [ "$manager" = apt ]; then
        apt_install_driver "amdgpu $release" --no-remove $install
    else
        must "install amdgpu $release" dnf_do install $install
    fi
fi

for name in $names; do
    [ -n "$(current "$name")" ] || die "$name is not at release $release after the install"
done
ensure_built "amdgpu $release"
lock $names
trap - EXIT
refresh_initramfs
echo "amdgpu $release is installed for kernel $kernel"
