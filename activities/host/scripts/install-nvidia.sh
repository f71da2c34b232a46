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
# retry or a rollback must still know the flavour, the repository and which services were enabled.
state=/var/lib/gpurefit
family='nvidia|^cuda-drivers|^libcuda|^libnv|^libxnvctrl'
module_package='nvidia.*dkms'
# These work only beside a module of their own version.
essential="$module_package|^(nvidia-fabric-?manager|nvidia-imex|libnvidia-nscq|libnvsdm)(-[0-9]+)?\$|^libnvidia-fmdrv"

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

# What a package may be called at VERSION, best first. In NVIDIA's repository the driver's names lost their
# branch in 590, and those of the fabric's packages in 580. In Ubuntu's archive they keep it. Another branch's
# name is never tried: at this version it is an empty transitional package.
spellings() {
    base=$(stem "$1")
    case $1 in *-[0-9][0-9][0-9]*) ;; *) echo "$1" ;; esac
    echo "$base" | sed -E "s/(-server)?(-open)?\$/-$branch&/"
    echo "$base-$branch"
    echo "$base"
    echo "$base" | sed 's/fabricmanager/fabric-manager/'
}

# Sets $offers to lines of "name version origin repository", newest first. An origin is a publisher, who may
# have several repositories, such as Ubuntu's for updates and for security.
list_offers() {
    if [ "$manager" = apt ]; then
        names=$(for name in $wanted; do echo "$name" && spellings "$name"; done | sort -u)
        # A repository whose Release file names no Origin goes by its URL.
        offers=$({ apt-cache policy && apt-cache madison $names; } | awk -F ' *[|] *' '
            NF == 1 && /Packages$/ { source = $0; sub(/^ *-?[0-9]+ /, "", source) }
            NF == 1 && /^ +release / && match($0, /[ ,]o=[^,]+/) { origin[source] = substr($0, RSTART + 3, RLENGTH - 3) }
            NF == 1 && /dpkg.status/ { source = "" }
            $3 ~ /Packages$/ {
                split($3, words, " ")
                from = ($3 in origin) ? origin[$3] : words[1]
                gsub(/ /, "_", from)
                sub(/^ +/, "", $1)
                print $1, $2, from, words[1]
            }')
    else
        # Each branch is a module stream, and dnf hides every stream but the enabled one.
        must "list the driver packages" dnf_do -q repoquery '--setopt=*.module_hotfixes=True' \
            --qf '%{name} %{version}-%{release} %{repoid}\n' '*nvidia*' 'cuda-drivers*' 'libnvsdm*'
        # NVIDIA's local repositories have the driver's version in their names.
        offers=$(echo "$output" |
            awk 'NF == 3 { from = $3; sub(/-[0-9][0-9][0-9]\.[0-9.-]+$/, "", from); print $1, $2, from, $3 }' |
            sort -s -k 2,2Vr)
    fi
}

# Prints the origins that offer a package: with `installed`, only those that offer the very build on the host.
offered_by() {
    build=$(packages | awk -v name="$1" '$1 == name { print $2; exit }')
    echo "$offers" | awk -v name="$1" -v build="$build" -v any="${2:-any}" '
        $1 == name && (any == "any" || $2 == build) { print $3 }' | sort -u
}

# Prints lines of "name origin". Each package follows the module, unless it plainly came from elsewhere.
find_origins() {
    if [ -s /etc/gpurefit/nvidia-origin ]; then
        read -r chosen </etc/gpurefit/nvidia-origin || true
        for name in $wanted; do echo "$name $chosen"; done
        return
    fi
    # An archive drops a build once it has a newer one, and then only the name is left to go by.
    modules=$(offered_by "$module" installed)
    [ -n "$modules" ] || modules=$(offered_by "$module")
    for name in $wanted; do
        own=$(offered_by "$name" installed)
        if [ -z "$own" ] || { [ -n "$modules" ] && echo "$own" | grep -qxF "$modules"; }; then own=$modules; fi
        for origin in $own; do echo "$name $origin"; done
    done
}

origins_of() {
    echo "$origins" | awk -v name="$1" '$1 == name { print $2 }'
}

# Keeps the offers of a package's origins, or all of them if nothing tells where it came from.
from_origin_of() {
    awk -v known=" $(origins_of "$1" | tr '\n' ' ')" 'known == " " || index(known, " " $3 " ")'
}

offers_of() {
    offers_at_version | awk -v names=" $(spellings "$1" | tr '\n' ' ')" 'index(names, " " $1 " ")'
}

# Two publishers' packages do not mix, so a choice between their builds of the module must not be a guess.
check_one_origin() {
    choices=$(offers_of "$module" | from_origin_of "$module")
    rivals=$(echo "$choices" | awk '{ print $3 }' | sort -u | tr '\n' ' ')
    builds=$(echo "$choices" | awk '{ print $1, $2 }' | sort -u | grep -c .)
    case ${rivals% } in *' '*) [ "$builds" -eq 1 ] ||
        die "cannot tell where $module came from; write one of ${rivals}into /etc/gpurefit/nvidia-origin" ;;
    esac
}

offers_at_version() {
    echo "$offers" | awk -v version="$version" '
        { bare = $2; sub(/^[0-9]+:/, "", bare); sub(/-.*/, "", bare) } bare == version'
}

# Sets $targets (names at VERSION), $install (those still to install) and $remove (what they replace).
plan() {
    targets='' install='' remove='' stems='' module_offer=''
    # The module comes first, so that a version that does not exist is not blamed on some library.
    for name in $module $(echo "$wanted" | grep -vxF "$module"); do
        available=$(offers_at_version | from_origin_of "$name")
        for spelling in $(spellings "$name"); do
            offer=$(echo "$available" | awk -v name="$spelling" '$1 == name && !seen++ { print $2 }')
            if is_current "$spelling"; then
                :
            elif [ -z "$offer" ]; then
                continue
            elif [ "$manager" = apt ]; then
                install="$install $spelling=$offer"
            else
                install="$install $spelling-$offer"
            fi
            [ "$name" != "$module" ] || module_offer=$offer
            targets="$targets $spelling"
            stems="$stems $(stem "$spelling")"
            continue 2
        done
        if echo "$name" | grep -Eq "$essential"; then
            echo "$offers" | grep -Eq "^[^ ]*$module_package" ||
                die "no repository of this host offers an NVIDIA driver$stale"
            elsewhere=$(offers_of "$name" | awk '{ print $3 }' | sort -u | tr '\n' ' ')
            [ -z "$elsewhere" ] ||
                die "$name came from $(origins_of "$name" | tr '\n' ' ')but only ${elsewhere}offers it at $version$stale"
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
        # The module's own revision comes first, as another repository's may be higher.
        pin='Package: *nvidia* *cuda* libnv* libxnvctrl*'
        [ -z "$module_offer" ] || printf '%s\nPin: version %s\nPin-Priority: 1002\n\n' "$pin" "$module_offer"
        printf '%s\nPin: version %s-*\nPin-Priority: 1001\n\n' "$pin" "$version"
        [ ! -f /etc/apt/preferences ] || cat /etc/apt/preferences
    } >"$state/nvidia.pref"
    set -- -o "Dir::Etc::Preferences=$state/nvidia.pref" $install
    for name in $remove; do set -- "$@" "$name-"; done

    resolve "nvidia $version" "$@"
    lost=$(echo "$output" |
        awk -v family="$family" '$1 == "Remv" && ($2 !~ family || $2 ~ /container/) { printf " %s", $2 }')
    [ -z "$lost" ] || die "installing nvidia $version would remove other packages:$lost"
    if [ -n "$download_only" ]; then
        download "nvidia $version" "$@"
    else
        apt_install_driver "nvidia $version" "$@"
    fi
}

change_with_dnf() {
    set -- --allowerasing
    for repository in $(offers_at_version | awk '{ print $4 }' | sort -u); do
        set -- "$@" "--setopt=$repository.module_hotfixes=True"
    done
    if [ -n "$download_only" ]; then
        [ -z "$install" ] || download "nvidia $version" "$@" $install
        return
    fi
    set -- install "$@"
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
origins=$(cat "$state/nvidia.origins" 2>/dev/null) || true
[ -n "$origins" ] || origins=$(find_origins)
plan
[ -z "$module_offer" ] || is_current "$module" || check_one_origin

if [ -n "$download_only" ]; then
    mkdir -p "$state"
    trap 'rm -f "$state/nvidia.pref"' EXIT
    [ -z "$install$remove" ] || "change_with_$manager"
    echo "nvidia $version is downloaded"
    exit 0
fi
prepare

if [ -n "$install$remove" ]; then
    mkdir -p "$state"
    echo "$wanted" >"$state/nvidia.packages"
    echo "$origins" >"$state/nvidia.origins"
    if systemctl is-enabled --quiet nvidia-fabricmanager 2>/dev/null; then
        : >"$state/nvidia.fabric-manager"
    fi
    if systemctl is-enabled --quiet nvidia-imex 2>/dev/null; then
        : >"$state/nvidia.imex"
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
[ ! -e "$state/nvidia.imex" ] || must "enable IMEX" systemctl enable nvidia-imex
lock $(driver_names)
trap - EXIT
refresh_initramfs
rm -f "$state/nvidia.packages" "$state/nvidia.origins" "$state/nvidia.fabric-manager" "$state/nvidia.imex" \
    "$state/nvidia.pref"
echo "nvidia $version ($flavour) is installed for kernel $kernel"
