#!/bin/sh
# Usage: install-kernel.sh VERSION
# Installs a kernel beside the running one, builds the DKMS modules for it, and has the next boot load it.
# VERSION is a release as `uname -r` prints it, with or without its flavour or architecture.
# Lists of package names are split on purpose, with globbing off.
# shellcheck disable=SC2046,SC2086
set -euf
. ./shared/packages.sh

version=${1:-}
# These endings name a package, and no kernel calls itself by them.
case $version in *[!-+._~0-9A-Za-z]* | *-dbg | *-dbgsym | *-unsigned) version= ;; esac
if [ $# -ne 1 ] || ! echo "$version" | grep -Eq '^[0-9]+\.[0-9]+\.[0-9]'; then
    bad_input "expected one kernel version, such as 6.8.0-60"
fi
running=$(uname -r)
pin=/etc/default/grub.d/zz-gpurefit-kernel.cfg
family='^linux-'
architecture='\.(x86_64|aarch64|ppc64le)'

# No hold is ours to lift here.
driver_names() {
    :
}

# What VERSION may stand for on this host, which keeps its flavour. is_version() in the scheduler must agree.
releases() {
    if echo "$version" | grep -Eq -e "-[a-z]|$architecture"; then
        echo "$version"
        return
    fi
    flavour=$(echo "$running" | grep -Eo "([-+][a-z][-+._a-z0-9]*|$architecture(\\+[_a-z0-9]+)?)\$") || true
    echo "$version$flavour"
    # Debian's 6.12.43+deb13-amd64 may be asked for with or without +deb13.
    case $flavour in +*-*) echo "$version-${flavour#*-}" ;; esac
}

is_installed() {
    [ -e "/boot/vmlinuz-$1" ] && [ -d "/lib/modules/$1/kernel" ]
}

# A release gets each package that the running one has, such as its extra modules and its headers.
packages_of() {
    if [ "$manager" = apt ]; then
        packages | awk -v old="-$running" -v new="-$1" '
            $1 ~ /^linux-/ && (at = index($1, old)) && substr($1, at + length(old)) ~ /^(-unsigned)?$/ {
                print substr($1, 1, at - 1) new substr($1, at + length(old))
            }'
    else
        build=${running%+*}
        packages | awk -v build="${build%.*}" -v new="${1%+*}" '
            $2 == build && $1 ~ /^kernel[0-9.]*(-64k|-rt|-uek)?(-core|-devel|-modules.*)?$/ { print $1 "-" new }'
    fi
}

unfinished_packages() {
    sound=$(packages | awk -v manager="$manager" '$3 == "installed" { print manager == "apt" ? $1 : $1 "-" $2 }')
    for name in $(packages_of "$kernel"); do
        case $manager in apt) known_as=$name ;; *) known_as=${name%.*} ;; esac
        echo "$sound" | grep -qxF "$known_as" || echo "$name"
    done
}

# Both managers take a name that they do not know for a pattern, so the answer must be that very name.
is_offered() {
    if [ "$manager" = apt ]; then
        apt-cache madison "$1" | awk '/Packages$/ { print $1 }'
    else
        dnf_do -q repoquery --disableplugin=versionlock --qf '%{name}-%{version}-%{release}.%{arch}\n' "$1"
    fi | grep -qxF "$1"
}

has_an_offer() {
    for name in $(packages_of "$1"); do
        ! is_offered "$name" || return 0
    done
    return 1
}

first_release() {
    for release in $(releases); do
        if "$1" "$release"; then
            echo "$release"
            return
        fi
    done
}

# Beside the kernel, /boot holds two copies of its initramfs while that is refreshed.
check_boot_space() {
    needed=0
    for file in "vmlinuz-$running" "initrd.img-$running" "initramfs-$running.img"; do
        case $file in vmlinuz-*) copies=1 ;; *) copies=2 ;; esac
        [ ! -f "/boot/$file" ] || needed=$((needed + $(wc -c <"/boot/$file") * copies * 5 / 4096))
    done
    free=$(df -Pk /boot/ | awk 'NR == 2 { print $4 }')
    [ "$free" -ge "$needed" ] ||
        die "/boot/ has $((free / 1024)) MiB free, and kernel $kernel needs $(((needed + 1023) / 1024)) MiB"
}

install_packages() {
    if [ "$manager" = apt ]; then
        attempt dpkg --force-confdef --force-confold --configure -a || true
        [ $# -eq 0 ] || must "install kernel $kernel" apt_install --no-remove "$@"
    else
        # A lock on the running kernel would hide the new one, which replaces nothing.
        [ $# -eq 0 ] || must "install kernel $kernel" dnf_do install --disableplugin=versionlock "$@"
        # rpm fills /boot last, so a run that was cut short can leave a package that only seems whole.
        is_installed "$kernel" ||
            must "install kernel $kernel" dnf_do reinstall --disableplugin=versionlock $(packages_of "$kernel")
    fi
}

change_packages() {
    for name in $(unfinished_packages); do
        if is_offered "$name"; then
            set -- "$@" "$name"
        elif is_installed "$kernel"; then
            echo "kernel $kernel goes without $name, which no repository offers"
        else
            die "the host's repositories offer kernel $kernel without $name$stale"
        fi
    done
    ! lacks_headers || set -- "$@" "$(headers)"
    is_installed "$kernel" || check_boot_space
    if [ -z "$download_only" ]; then
        without_dkms_hooks install_packages "$@"
        is_installed "$kernel" || die "kernel $kernel is not in /boot/ after the install"
    elif [ $# -gt 0 ]; then
        [ "$manager" != apt ] || resolve "kernel $kernel" --no-remove "$@"
        download "kernel $kernel" "$@"
    fi
}

modules_of() {
    dkms status -k "$1" 2>/dev/null | awk -F '[/,]' '/: installed/ { print $1 }' | sort -u
}

# The old driver need not build for this kernel if the next step replaces it.
missing_modules() {
    has=$(modules_of "$kernel")
    for module in $(modules_of "$running"); do
        case ${GPUREFIT_DRIVER_FOLLOWS:-}/$module in 1/nvidia* | 1/amdgpu) continue ;; esac
        echo "$has" | grep -qxF "$module" || printf '%s ' "$module"
    done
}

# A host that boots without its network's or its file system's module may never come back.
build_modules() {
    [ -n "$(missing_modules)" ] || return 0
    # DKMS 2 reports success when a build fails, so ask for the modules themselves.
    attempt dkms autoinstall -k "$kernel" || true
    missing=$(missing_modules)
    [ -z "$missing" ] || die "DKMS did not build ${missing}for kernel $kernel: $(cause)"
    must "index the modules" depmod -a "$kernel"
}

grub_defaults_to() {
    grep -qF "set default=\"$1\"" /boot/grub/grub.cfg
}

# GRUB boots the newest kernel. A pin is set only where that is not enough, since it outlasts later updates.
choose_with_apt() {
    rm -f "$pin"
    must "update GRUB" update-grub
    first=$(awk '$1 == "linux" { print $2; exit }' /boot/grub/grub.cfg)
    if [ "${first##*/}" = "vmlinuz-$kernel" ] && grub_defaults_to 0; then return; fi
    entry=$(awk -F "'" -v id="gnulinux-$kernel-advanced-" '
        /^submenu .*gnulinux-advanced-/ { menu = $(NF - 1) ">" }
        /^[ \t]*menuentry .*gnulinux-/ && index($(NF - 1), id) == 1 { print menu $(NF - 1); exit }' /boot/grub/grub.cfg)
    [ -n "$entry" ] || die "GRUB has no entry for kernel $kernel"
    mkdir -p "${pin%/*}"
    echo "GRUB_DEFAULT='$entry'" >"$pin"
    must "update GRUB" update-grub
    grub_defaults_to "$entry" || die "another setting of GRUB_DEFAULT overrides $pin"
}

choose_with_dnf() {
    must "choose the kernel" grubby --set-default "/boot/vmlinuz-$kernel"
    chosen=$(grubby --default-kernel) || true
    [ "${chosen##*/}" = "vmlinuz-$kernel" ] || die "grubby would boot ${chosen:-nothing}, not kernel $kernel"
}

if [ "$manager" = apt ]; then
    command -v update-grub >/dev/null && [ -e /boot/grub/grub.cfg ]
else
    command -v grubby >/dev/null
fi || die "the kernel step needs GRUB, with update-grub or grubby; this host needs a step of your own"

# The way back needs no repository, which may have dropped the old kernel long ago.
kernel=$(first_release is_installed)
if [ -z "$kernel" ] || { [ "$kernel" != "$running" ] && { lacks_headers || [ -n "$(unfinished_packages)" ]; }; }; then
    [ -n "$kernel$(packages_of "$running")" ] || die "the running kernel $running does not come from a package"
    refresh
    kernel=${kernel:-$(first_release has_an_offer)}
    [ -n "$kernel" ] || die "the host's repositories offer no kernel $(releases | head -n 1)$stale"
    change_packages
fi
if [ -n "$download_only" ]; then
    echo "kernel $kernel is downloaded"
    exit 0
fi

restore_dkms_hooks
# The running kernel has booted as it is, and the way back to it must work even if /boot is full.
if [ "$kernel" != "$running" ]; then
    build_modules
    refresh_initramfs
fi
"choose_with_$manager"
mkdir -p "${next_kernel%/*}"
echo "$kernel" >"$next_kernel"
echo "kernel $kernel is installed, and boots next"
