#!/bin/sh
# Usage: install-kernel.sh VERSION
# Installs a kernel beside the running one, builds the DKMS modules for it, and has the next boot load it.
# VERSION is a release as `uname -r` prints it, with or without its flavour or architecture.
# Lists of package names are split on purpose, with globbing off.
# shellcheck disable=SC2046,SC2086
set -euf
. ./shared/packages.sh

version=${1:-}
if [ $# -ne 1 ] || ! echo "$version" | grep -Eqx '[0-9]+\.[0-9]+\.[0-9]+[-+._~0-9A-Za-z]*'; then
    bad_input "expected one kernel version, such as 6.8.0-60"
fi
running=$(uname -r)
pin=/etc/default/grub.d/zz-gpurefit-kernel.cfg
no_autoinstall=/etc/dkms/no-autoinstall
family='^linux-'

# No hold is ours to lift here.
driver_names() {
    :
}

is_installed() {
    [ -e "/boot/vmlinuz-$1" ] && [ -d "/lib/modules/$1/kernel" ]
}

# VERSION with each ending of the running release that can be a flavour, so that the host keeps its own.
releases() {
    echo "$version"
    echo "$running" | awk -v version="$version" '{
        for (rest = $0; match(rest, /[-+][a-z]|\.(x86_64|aarch64|ppc64le)/); rest = substr(rest, RSTART + 1))
            print version substr(rest, RSTART)
    }'
}

is_offered() {
    if [ "$manager" = apt ]; then
        [ -n "$(apt-cache madison "linux-image-$1" 2>/dev/null)" ]
    else
        [ -n "$(dnf_do -q repoquery --disableplugin=versionlock --whatprovides "kernel-uname-r = $1" 2>/dev/null)" ]
    fi
}

first_release() {
    for release in $(releases); do
        if "$1" "$release"; then
            echo "$release"
            return
        fi
    done
}

# The new kernel gets each package that the running one has, such as its extra modules and its headers.
wanted_packages() {
    if [ "$manager" = apt ]; then
        packages | awk -v old="-$running" -v new="-$kernel" '
            $1 ~ /^linux-/ && substr($1, length($1) - length(old) + 1) == old {
                print substr($1, 1, length($1) - length(old)) new
            }'
        packages | grep -q "^linux-image-.*$running " || echo "linux-image-$kernel"
        ! command -v dkms >/dev/null || echo "linux-headers-$kernel"
    else
        build=${running%+*} new=${kernel%+*}
        packages | awk -v build="${build%.*}" -v new="$new" '
            $2 == build && $1 ~ /^kernel(-64k|-rt|-uek)?(-core|-devel|-modules.*)?$/ { print $1 "-" new }'
    fi
}

change_packages() {
    set -- $(wanted_packages | sort -u)
    [ $# -gt 0 ] || die "the running kernel $running does not come from a package"
    if [ -n "$download_only" ]; then
        download "kernel $kernel" "$@"
        return
    fi
    # The packages' hooks would fail on a driver that the next step is about to replace.
    if [ -d /etc/dkms ] && [ ! -e "$no_autoinstall" ]; then
        trap 'rm -f "$no_autoinstall"' EXIT
        echo gpurefit >"$no_autoinstall"
    fi
    if [ "$manager" = apt ]; then
        attempt dpkg --force-confdef --force-confold --configure -a || true
        must "install kernel $kernel" apt_install --no-remove "$@"
    else
        must "install kernel $kernel" dnf_do install "$@"
    fi
}

modules_of() {
    dkms status -k "$1" 2>/dev/null | awk -F '[/,]' '/: installed/ { print $1 }' | sort -u
}

# A host that boots without its network's or its file system's module may never come back.
build_modules() {
    ! grep -qsx gpurefit "$no_autoinstall" || rm -f "$no_autoinstall"
    command -v dkms >/dev/null || return 0
    attempt dkms autoinstall -k "$kernel" || why=": $(cause)"
    for module in $(modules_of "$running"); do
        case ${GPUREFIT_DRIVER_FOLLOWS:-}/$module in 1/nvidia* | 1/amdgpu*) continue ;; esac
        modules_of "$kernel" | grep -qxF "$module" || die "$module was not built for kernel $kernel${why:-}"
    done
    must "index the modules" depmod -a "$kernel"
}

# GRUB boots the newest kernel. A pin is set only where that is not enough, since it outlasts later updates.
choose_in_grub() {
    rm -f "$pin"
    must "update GRUB" update-grub
    first=$(awk '$1 == "linux" { print $2; exit }' /boot/grub/grub.cfg)
    if [ "${first##*/}" = "vmlinuz-$kernel" ] && grep -q 'set default="0"' /boot/grub/grub.cfg; then return; fi
    entry=$(awk -F "'" -v id="gnulinux-$kernel-advanced-" '
        /^submenu .*gnulinux-advanced-/ { menu = $(NF - 1) ">" }
        /menuentry / && index($(NF - 1), id) == 1 { print menu $(NF - 1); exit }' /boot/grub/grub.cfg)
    [ -n "$entry" ] || die "GRUB has no entry for kernel $kernel"
    mkdir -p "${pin%/*}"
    echo "GRUB_DEFAULT='$entry'" >"$pin"
    must "update GRUB" update-grub
}

chooser=$([ "$manager" = apt ] && echo update-grub || echo grubby)
command -v "$chooser" >/dev/null || die "this host has no $chooser to choose its kernel; it needs a step of your own"

# The way back needs no repository, which may have dropped the old kernel long ago.
kernel=$(first_release is_installed)
if [ -z "$kernel" ] || { command -v dkms >/dev/null && [ ! -e "/lib/modules/$kernel/build" ]; } ||
    packages | awk -v release="$kernel" 'index($1, release) && $3 != "installed"' | grep -q .; then
    refresh
    kernel=${kernel:-$(first_release is_offered)}
    [ -n "$kernel" ] || die "the host's repositories offer no kernel $version$stale"
    change_packages
fi
if [ -n "$download_only" ]; then
    echo "kernel $kernel is downloaded"
    exit 0
fi

build_modules
refresh_initramfs
if [ "$manager" = apt ]; then
    choose_in_grub
else
    must "choose the kernel" grubby --set-default "/boot/vmlinuz-$kernel"
fi
mkdir -p "${next_kernel%/*}"
echo "$kernel" >"$next_kernel"
echo "kernel $kernel is installed, and boots next"
