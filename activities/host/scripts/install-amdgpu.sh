#!/bin/sh
# Usage: install-amdgpu.sh RELEASE
# Installs amdgpu-dkms and its firmware from exactly that package release, up or down. Loads nothing.
# Lists of package names and repository files are split on purpose.
# shellcheck disable=SC2046,SC2086
set -eu

# --- Common to both installers. Each travels alone in a pod, so a test keeps the copies equal. ---
# One stream keeps the cause of a failure last in the log.
exec </dev/null >&2 3>&-
export LC_ALL=C DEBIAN_FRONTEND=noninteractive
# Package scripts must not restart the container runtime, or start a service that loads the driver.
export NEEDRESTART_SUSPEND=1 SYSTEMD_OFFLINE=1

die() {
    echo "$*" >&2
    exit 1
}

bad_input() {
    echo "$*"
    exit 2
}

lock_wait=${GPUREFIT_LOCK_WAIT:-600}
case $lock_wait in
*[!0-9]* | 0?* | ???????*) bad_input "GPUREFIT_LOCK_WAIT must be a whole number of seconds" ;;
esac

# Runs a command, again while another package manager holds a lock. Leaves what it printed in $output.
attempt() {
    echo "+ $*"
    give_up=$(($(date +%s) + lock_wait))
    until output=$("$@" 2>&1); do
        echo "$output"
        echo "$output" | grep -Eq 'Could not get lock|locked by|transaction lock' || return 1
        [ "$(date +%s)" -lt "$give_up" ] || die "the package manager is still locked after ${lock_wait}s"
        sleep 5
    done
    [ -z "$output" ] || echo "$output"
}

# The first error is the cause; the later ones only say that a subprocess failed.
cause() {
    echo "$output" | grep -E -m 1 '^(E: |Error!|Error: .|error: | *Problem|No match)' || echo "$output" | tail -n 1
}

must() {
    purpose=$1
    shift
    attempt "$@" || die "cannot $purpose: $(cause)"
}

apt_install() {
    apt-get install -y -q --allow-downgrades --fix-broken --no-install-recommends \
        -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold "$@"
}

# Left alone, dnf would wait for a lock without limit.
dnf_do() {
    dnf -y --setopt=exit_on_lock=True --setopt=install_weak_deps=False \
        --setopt=clean_requirements_on_remove=False "$@"
}

# Prints "name version state" for each package that has files on the host. A sound one is "installed".
packages() {
    if [ "$manager" = apt ]; then
        # shellcheck disable=SC2016
        dpkg-query -W -f '${Package} ${Version} ${db:Status-Status}\n' | grep -Ev ' (not-installed|config-files)$'
    else
        rpm -qa --qf '%{NAME} %{VERSION}-%{RELEASE} installed\n'
    fi
}

# An unrelated repository may be down. Whether ours answered shows in what it offers.
refresh() {
    if [ "$manager" = apt ]; then
        attempt apt-get update -q || stale=" (refresh failed: $(cause))"
    else
        attempt dnf_do makecache --refresh || stale=" (refresh failed: $(cause))"
    fi
}

prepare() {
    if [ "$manager" = apt ]; then
        # Finishes an interrupted run. It fails on a driver that will not build, which we may be replacing.
        attempt dpkg --force-confdef --force-confold --configure -a || true
        [ -e "/lib/modules/$kernel/build" ] ||
            must "install headers for $kernel" apt_install --no-remove "linux-headers-$kernel"
    else
        [ -e "/lib/modules/$kernel/build" ] ||
            must "install headers for $kernel" dnf_do install "kernel-devel-uname-r = $kernel"
        attempt dnf_do versionlock list || must "install versionlock" dnf_do install 'dnf-command(versionlock)'
    fi
}

unlock() {
    [ $# -gt 0 ] || return 0
    if [ "$manager" = apt ]; then
        must "release holds" apt-mark unhold "$@"
    else
        # Some versions of dnf fail when a name has no lock.
        attempt dnf_do versionlock delete "$@" || true
    fi
}

# An unattended update would otherwise swap the libraries under the loaded module.
lock() {
    if [ "$manager" = apt ]; then
        must "hold the packages" apt-mark hold "$@"
    else
        must "lock the packages" dnf_do versionlock add "$@"
    fi
}

# rpm reports success when a DKMS build fails, so ask for the module itself.
ensure_built() {
    built && return
    attempt dkms autoinstall -k "$kernel" || why=": $(cause)"
    must "index the modules" depmod -a "$kernel"
    built || die "$1 was not built for kernel $kernel${why:-}"
}

# The old module would otherwise load from the initramfs.
refresh_initramfs() {
    if command -v update-initramfs >/dev/null; then
        must "refresh the initramfs" update-initramfs -u -k "$kernel"
    elif command -v dracut >/dev/null; then
        must "refresh the initramfs" dracut --force --kver "$kernel"
    else
        echo "this host has no initramfs tool"
    fi
}

if command -v apt-get >/dev/null && command -v dpkg-query >/dev/null; then
    manager=apt
elif command -v dnf >/dev/null; then
    manager=dnf
else
    die "this host has neither apt nor dnf"
fi
kernel=$(uname -r)
stale=
trap 'die "interrupted"' HUP INT TERM
# --- End of the common part. ---

release=${1:-}
case $release in *[!0-9.]*) release= ;; esac
if [ $# -ne 1 ] || ! echo "$release" | grep -Eqx '[1-9][0-9]?(\.[1-9]?[0-9]){1,3}'; then
    bad_input "expected one amdgpu package release, such as 30.20.1 or 6.3.2"
fi
case $release in *.*.0) bad_input "AMD names this release ${release%.0}, not $release" ;; esac

# Package versions end in the release: 6.3.2 as .60302 and 30.20.1 as .30200100.
code=$(echo "$release" | awk -F . '{ printf "%d%02d%02d", $1, $2, $3; if ($1 >= 10 || NF > 3) printf "%02d", $4 }')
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
        must "list the versions of $1" dnf_do -q repoquery --qf '%{version}-%{release}\n' "$1" >/dev/null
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
prepare

trap '(lock $(driver_names)) >/dev/null 2>&1 || true' EXIT
for file in $repositories; do rm -f "$file.gpurefit.orig"; done
if [ -n "$install" ]; then
    unlock $(driver_names)
    if [ "$manager" = apt ]; then
        must "install amdgpu $release" apt_install --no-remove $install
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
