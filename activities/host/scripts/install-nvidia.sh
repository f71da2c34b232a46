#!/bin/sh
# Usage: install-nvidia.sh VERSION
# Moves the host's NVIDIA driver packages to exactly VERSION, up or down. Loads nothing.
# Lists of package names are split on purpose, with globbing off.
# shellcheck disable=SC2046,SC2086
set -euf
. ./shared/packages.sh

version=${1:-}
case $version in *[!0-9.]*) version= ;; esac
if [ $# -ne 1 ] || ! echo "$version" | grep -Eqx '[0-9]{3}\.[0-9]{1,3}(\.[0-9]{1,3})?'; then
    bad_input "expected one NVIDIA driver version, such as 580.65.06"
fi
branch=${version%%.*}

# What the host had before an install that has not finished. A change of branch removes packages, and a
# retry or a rollback must still know the flavour and whether there was a fabric manager.
state=/var/lib/gpurefit
family='nvidia|^cuda-drivers|^libcuda|^libnv|^libxnvctrl'
module_package='nvidia.*dkms'
essential="$module_package|^nvidia-fabric-?manager(-[0-9]+)?\$|^libnvidia-fmdrv"

# Like packages(), with bare versions. The version's shape leaves out the container toolkit, CUDA and DCGM.
driver_packages() {
    packages | awk -v family="$family" '
        { sub(/^[0-9]+:/, "", $2); sub(/-.*/, "", $2) }
        $1 ~ family && $1 !~ /pinning|local-repo/ && $2 ~ /^[0-9][0-9][0-9]\.[0-9.]+$/' | sort -u
}

driver_names() {
    driver_packages | awk '{ print $1 }' | sort -u
}

is_current() {
    driver_packages | grep -qxF "$1 $version installed"
}

# A name without its branch, the same for every generation of a package.
stem() {
    echo "$1" | sed -E 's/-[0-9]{3}\.[0-9.]+$//; s/-[0-9]{3}(-|$)/\1/; s/fabric-manager/fabricmanager/'
}

# What a package may be called at VERSION, best first. Ubuntu names lost their branch in 590, the fabric
# manager's in 580. Another branch's name is never tried: at this version it is an empty transitional package.
spellings() {
    base=$(stem "$1")
    case $1 in *-[0-9][0-9][0-9]*) ;; *) echo "$1" ;; esac
    echo "$base" | sed -E "s/(-server)?(-open)?\$/-$branch&/"
    echo "$base-$branch"
    echo "$base"
    echo "$base" | sed 's/fabricmanager/fabric-manager/'
}

# Sets $offers to lines of "name version source", newest first on apt.
list_offers() {
    if [ "$manager" = apt ]; then
        offers=$(apt-cache madison $(for name in $wanted; do spellings "$name"; done | sort -u) |
            awk -F ' *[|] *' '$3 ~ /Packages$/ { sub(/^ +/, "", $1); print $1, $2, "apt" }')
    else
        # Each branch is a module stream, and dnf hides every stream but the enabled one.
        must "list the driver packages" dnf_do -q repoquery '--setopt=*.module_hotfixes=True' \
            --qf '%{name} %{version}-%{release} %{repoid}\n' '*nvidia*' 'cuda-drivers*' 'libnvsdm*' >/dev/null
        offers=$output
    fi
}

offers_at_version() {
    echo "$offers" | awk -v version="$version" '
        { bare = $2; sub(/^[0-9]+:/, "", bare); sub(/-.*/, "", bare) } bare == version'
}

# Sets $targets (names at VERSION), $install (those still to install) and $remove (what they replace).
plan() {
    targets='' install='' remove='' stems=''
    available=$(offers_at_version)
    for name in $wanted; do
        for spelling in $(spellings "$name"); do
            offer=$(echo "$available" | awk -v name="$spelling" '$1 == name && !seen++ { print $2 }')
            if is_current "$spelling"; then
                :
            elif [ -z "$offer" ]; then
                continue
            elif [ "$manager" = apt ]; then
                install="$install $spelling=$offer"
            else
                install="$install $spelling-$version"
            fi
            targets="$targets $spelling"
            stems="$stems $(stem "$spelling")"
            continue 2
        done
        if echo "$name" | grep -Eq "$essential"; then
            echo "$offers" | grep -Eq "^[^ ]*$module_package" ||
                die "no NVIDIA driver repository is configured on this host$stale"
            die "the host's repositories offer no $(stem "$name") at $version$stale"
        fi
    done
    for name in $(driver_names); do
        case "$targets " in *" $name "*) continue ;; esac
        is_current "$name" && continue
        case "$stems " in *" $(stem "$name") "*) ;; *) [ "$name" != "$(stem "$name")" ] || continue ;; esac
        remove="$remove $name"
    done
}

change_with_apt() {
    # New dependencies must come at VERSION too. apt reads this file first, so it outranks NVIDIA's
    # pinning packages, and only a priority over 1000 allows a downgrade.
    {
        printf 'Package: *nvidia* *cuda* libnv* libxnvctrl*\nPin: version %s-*\nPin-Priority: 1001\n\n' "$version"
        [ ! -f /etc/apt/preferences ] || cat /etc/apt/preferences
    } >"$state/nvidia.pref"
    set -- -o "Dir::Etc::Preferences=$state/nvidia.pref" $install
    for name in $remove; do set -- "$@" "$name-"; done

    must "resolve nvidia $version" apt_install --simulate "$@"
    lost=$(echo "$output" |
        awk -v family="$family" '$1 == "Remv" && ($2 !~ family || $2 ~ /container/) { printf " %s", $2 }')
    [ -z "$lost" ] || die "installing nvidia $version would remove other packages:$lost"
    must "install nvidia $version" apt_install "$@"
}

change_with_dnf() {
    set -- install --allowerasing
    for repository in $(offers_at_version | awk '{ print $3 }' | sort -u); do
        set -- "$@" "--setopt=$repository.module_hotfixes=True"
    done
    # Renamed packages own the same files, so the old ones go first, once the new ones are at hand.
    [ -z "$install" ] || must "download nvidia $version" dnf_do "$@" --downloadonly $install
    [ -z "$remove" ] || must "remove replaced packages" dnf_do remove $remove
    [ -z "$install" ] || must "install nvidia $version" dnf_do "$@" $install
}

module_flavour() {
    case $(modinfo -k "$kernel" -F license nvidia 2>/dev/null) in
    '') ;;
    *GPL*) echo open ;;
    *) echo proprietary ;;
    esac
}

built() {
    [ "$(modinfo -k "$kernel" -F version nvidia 2>/dev/null)" = "$version" ]
}

wanted=$(cat "$state/nvidia.packages" 2>/dev/null) || true
[ -n "$wanted" ] || wanted=$(driver_names)
module=$(echo "$wanted" | grep -E -m 1 "$module_package") ||
    die "no NVIDIA DKMS package is installed; runfile, precompiled and first installs need an installer of your own"
case $module in *open*) flavour=open ;; *) flavour=proprietary ;; esac
found=$(module_flavour)
[ "${found:-$flavour}" = "$flavour" ] || die "the module is $found but $module is $flavour; cannot tell which to keep"

refresh
list_offers
plan
prepare

if [ -n "$install$remove" ]; then
    mkdir -p "$state"
    echo "$wanted" >"$state/nvidia.packages"
    if systemctl is-enabled --quiet nvidia-fabricmanager 2>/dev/null; then
        : >"$state/nvidia.fabric-manager"
    fi
    trap '(lock $(driver_names)) >/dev/null 2>&1 || true' EXIT
    if [ "$manager" = apt ]; then
        unlock $(driver_names)
        change_with_apt
    else
        # A lock made from a pattern also covers packages that only the new version needs.
        unlock $({ driver_names && offers_at_version | awk '{ print $1 }'; } | sort -u)
        change_with_dnf
    fi
fi

for name in $targets; do
    is_current "$name" || die "$name is not at $version after the install"
done
ensure_built "nvidia $version"
[ "$(module_flavour)" = "$flavour" ] || die "the new module is not $flavour, as the old one was"
command -v nvidia-smi >/dev/null || die "nvidia-smi is missing after the install"
# Removing the old package disables the service that its successor also provides.
[ ! -e "$state/nvidia.fabric-manager" ] || must "enable the fabric manager" systemctl enable nvidia-fabricmanager
lock $(driver_names)
trap - EXIT
refresh_initramfs
rm -f "$state/nvidia.packages" "$state/nvidia.fabric-manager" "$state/nvidia.pref"
echo "nvidia $version ($flavour) is installed for kernel $kernel"
