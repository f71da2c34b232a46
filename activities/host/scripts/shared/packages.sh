# What the installers do with apt and dnf. Each defines driver_names() and $family, and those of drivers built().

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

# Shows a command's output as it comes, so that a log tells where it hangs, and leaves it in $output.
relayed() {
    output=$({ "$@" 2>&1 && echo && echo "+ done"; } | while IFS= read -r line || [ -n "$line" ]; do
        printf '%s\n' "$line"
        [ -z "$line" ] || [ "$line" = "+ done" ] || printf '%s\n' "$line" >&2
    done)
    case $output in *"+ done") output=$(printf '%s' "${output%"+ done"}") ;; *) return 1 ;; esac
}

# Runs a command, again while another package manager holds a lock. Leaves what it printed in $output.
attempt() {
    echo "+ $*"
    give_up=$(($(date +%s) + lock_wait))
    until relayed "$@"; do
        echo "$output" | grep -Eq 'Could not get lock|locked by|transaction lock' || return 1
        [ "$(date +%s)" -lt "$give_up" ] || die "the package manager is still locked after ${lock_wait}s"
        sleep 5
    done
}

# The first error is the cause; the later ones only say that a subprocess failed.
cause() {
    echo "$output" | grep -E -m 1 '^(E: |Error!|Error: .|error: |dpkg: error| *Problem|No match)' || echo "$output" | tail -n 1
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
        # To apt, a repository that cannot be reached is only worth a warning.
        unreached=$(echo "$output" | grep -m 1 '^W: Failed to fetch') && stale=${stale:-" ($unreached)"} || true
    else
        attempt dnf_do makecache --refresh || stale=" (refresh failed: $(cause))"
    fi
}

# Leaves apt's plan in $output. It fails if the plan needs a package that somebody else has put on hold.
resolve() {
    what=$1
    shift
    must "resolve $what" apt_install --simulate --ignore-hold --allow-change-held-packages "$@"
    theirs=" $(apt-mark showhold | awk -v ours=" $(driver_names | tr '\n' ' ')" '!index(ours, " " $1 " ")' | tr '\n' ' ')"
    held=$(echo "$output" | awk -v theirs="$theirs" '$1 ~ /^(Inst|Remv)$/ && index(theirs, " " $2 " ") { printf " %s", $2 }')
    [ -z "$held" ] || die "$what needs to change packages that are on hold:$held; see apt-mark unhold"
}

# apt tries again to configure such a package at every install, and fails with it.
refuse_broken_packages() {
    # This waits for whoever is installing something now.
    attempt apt-get check -q || true
    broken=$(packages | awk '$3 ~ /^(half-|unpacked)/ { printf " %s", $1 }')
    # An install of the driver that was cut short leaves others broken too, and the next one mends them.
    [ -z "$broken" ] || echo "$broken" | tr ' ' '\n' | grep -Eq "$family" ||
        die "dpkg has not finished with:$broken; run dpkg --configure -a on the host"
}

lacks_headers() {
    command -v dkms >/dev/null && [ ! -e "/lib/modules/$kernel/build" ]
}

headers() {
    if [ "$manager" = apt ]; then echo "linux-headers-$kernel"; else echo "kernel-devel-uname-r = $kernel"; fi
}

# Fetches packages into the manager's cache, past their holds and without lifting any. The host is in service.
download() {
    what=$1
    shift
    ! lacks_headers || set -- "$@" "$(headers)"
    if [ "$manager" = apt ]; then
        set -- --download-only --ignore-hold --allow-change-held-packages "$@"
        if ! attempt apt_install "$@"; then
            echo "$output" | grep -q 'dpkg was interrupted' || die "cannot download $what: $(cause)"
            # Only the install may finish an interrupted run of dpkg. Without its lock, apt does not look.
            must "download $what" apt_install -o Debug::NoLocking=1 "$@"
        fi
        refuse_broken_packages
    else
        must "download $what" dnf_do install --downloadonly --disableplugin=versionlock "$@"
    fi
}

# Runs a command while packages build no DKMS module. The flag links into /run, so a crash does not leave it set.
without_dkms_hooks() (
    trap restore_dkms_hooks EXIT
    trap 'exit 1' HUP INT TERM
    if [ -d "${no_autoinstall%/*}" ] && [ ! -e "$no_autoinstall" ]; then
        mkdir -p "${our_flag%/*}"
        : >"$our_flag"
        ln -sf "$our_flag" "$no_autoinstall"
    fi
    "$@"
)

restore_dkms_hooks() {
    [ "$(readlink "$no_autoinstall")" != "$our_flag" ] || rm -f "$no_autoinstall" "$our_flag"
}

# A driver's package also builds for the running kernel and the newest, and dpkg fails if either build does.
# After a kernel step only the kernel that will boot matters, so ensure_built does the building.
apt_install_driver() {
    what=$1
    shift
    if [ -e "$next_kernel" ]; then
        without_dkms_hooks must "install $what" apt_install "$@"
    else
        must "install $what" apt_install "$@"
    fi
}

# A package that was installed without its hook has not told DKMS of its source.
add_sources() {
    for source in $(dpkg-query -L $(driver_names) | sed -En 's,^.*/src/([-a-z]+)-([0-9][^/]*)/dkms.conf$,\1/\2,p'); do
        [ -d "/var/lib/dkms/$source" ] || must "add $source to DKMS" dkms add "$source"
    done
}

prepare() {
    restore_dkms_hooks
    if [ "$manager" = apt ]; then
        # Finishes an interrupted run. It fails on a driver that will not build, which we may be replacing.
        attempt dpkg --force-confdef --force-confold --configure -a || true
        ! lacks_headers || must "install headers for $kernel" apt_install --no-remove "$(headers)"
    else
        ! lacks_headers || must "install headers for $kernel" dnf_do install "$(headers)"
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
    [ "$manager" != apt ] || add_sources
    # DKMS 2 reports success when a build fails.
    if ! attempt dkms autoinstall -k "$kernel" || echo "$output" | grep -q '^Error!'; then why=": $(cause)"; fi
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
# Modules are built for the kernel that will boot. A kernel step leaves its name here until the reboot.
next_kernel=/run/gpurefit/next-kernel
kernel=$(cat "$next_kernel" 2>/dev/null || uname -r)
no_autoinstall=/etc/dkms/no-autoinstall
our_flag=/run/gpurefit/no-autoinstall
stale=
download_only=${GPUREFIT_DOWNLOAD_ONLY:-}
trap 'die "interrupted"' HUP INT TERM
