#!/bin/sh
# The pod's first process: turns an ordinary image into a machine that `dev` can log in to.

# sshd starts each session with an empty environment, so keep this one for login.sh.
# This comes first, before any variable of ours can shadow one of the user's.
(
    unset HOME USER LOGNAME SHELL MAIL TERM HOSTNAME PWD OLDPWD SHLVL _
    unset SSH_AUTH_SOCK SSH_CLIENT SSH_CONNECTION SSH_TTY
    export -p >/opt/berth/state/environment
)
printf '%s' "$PATH" >/opt/berth/state/path

set -eu
PATH=/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/sbin:/usr/local/bin:$PATH
# The package manager keeps the user's other variables, which may name a proxy.
unset LD_PRELOAD LD_LIBRARY_PATH FUNCNEST TMPDIR
setup=/opt/berth/setup
state=/opt/berth/state
chmod 755 "$state"
trap 'exit 0' TERM INT

# 78 tells berth that no other host would do better.
unusable() {
    printf '%s' "$1" >/dev/termination-log
    exit 78
}

# 75 tells berth that the host may be at fault, so it tries another.
failed_here() {
    printf '%s' "$1" >/dev/termination-log
    exit 75
}

has() {
    command -v "$1" >/dev/null
}

missing_program() {
    for program in sshd ssh; do
        if ! has "$program"; then
            echo "$program"
            return
        fi
    done
}

package_manager() {
    for manager in apt-get apk zypper dnf microdnf tdnf yum; do
        if has "$manager"; then
            echo "$manager"
            return
        fi
    done
}

# install_openssh MANAGER
install_openssh() {
    case $1 in
    apt-get)
        apt-get update -qq &&
            DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends openssh-server openssh-client
        ;;
    apk) apk add --no-cache openssh ;;
    zypper) zypper --non-interactive install openssh ;;
    *) "$1" install -y openssh-server openssh-clients ;;
    esac
}

# lacks_openssh CAUSE
lacks_openssh() {
    unusable "it lacks OpenSSH's $(missing_program), which could not be installed ($1). \
Add OpenSSH's server and client to the image."
}

if [ -n "$(missing_program)" ]; then
    manager=$(package_manager)
    [ -n "$manager" ] || lacks_openssh "it has no package manager that berth knows"
    # In the background, because a trap waits for a command in the foreground.
    install_openssh "$manager" >"$state/install.log" 2>&1 &
    status=0
    wait $! || status=$?
    if [ -n "$(missing_program)" ]; then
        [ "$status" != 0 ] || lacks_openssh "$manager succeeded, but did not provide it"
        failed_here "the image lacks OpenSSH, and $manager could not install it. Check that pods can reach the \
image's package sources, or add OpenSSH's server and client to the image. $manager said: \
$(tail -n 5 "$state/install.log" | cut -c 1-140 | tr '\n' ' ')"
    fi
fi

# The user's variables are for logins. Here they would change what the tools do, as QUOTING_STYLE does for ls.
env -i PATH="$PATH" sh "$setup/account.sh"

# Members reach each other through the system's ssh settings, so the user's ~/.ssh stays their own.
mkdir -p /etc/ssh /run/sshd /var/empty
touch /etc/ssh/ssh_config
cat "$setup/ssh_config" /etc/ssh/ssh_config >"$state/ssh_config"
cat "$state/ssh_config" >/etc/ssh/ssh_config

sshd=$(command -v sshd)
complaint=$(env -i "$sshd" -t -f "$setup/sshd_config" 2>&1) || unusable "its sshd will not start: $complaint"
# From 9.8, sshd blocks an address after a few failed logins, and everyone behind a jump host has the same address.
# An older sshd would refuse the option.
set -- -o PerSourcePenalties=no
env -i "$sshd" -t -f "$setup/sshd_config" "$@" 2>/dev/null || set --

env -i PATH="$PATH" BERTH_RESERVATION_ID="$BERTH_RESERVATION_ID" sh "$setup/warn.sh" &
env -i PATH="$PATH" sh "$setup/report-release.sh" &
# NVIDIA's older runtimes leave the driver's libraries to this variable.
env -i PATH="$PATH" LD_LIBRARY_PATH=/usr/local/nvidia/lib64 sh "$setup/sample.sh" &
runner=
if [ -e "$setup/job.sh" ]; then
    env -i PATH="$PATH" sh "$setup/job.sh" &
    runner=$!
fi

stop() {
    if [ -n "$runner" ]; then
        : >/opt/berth/job/stop
        wait "$runner" || true
    fi
    exec env -i PATH="$PATH" sh "$setup/stop.sh"
}

# The kubelet reports a passed probe a second or two late, so berth also reads this line from the log.
announce_login() {
    tries=0
    while [ $((tries += 1)) -le 40 ] && sleep 0.05; do
        if env -i PATH="$PATH" sh "$setup/ready.sh" 2>/dev/null; then
            echo berth-ready
            return
        fi
    done
}

[ -s "$setup/hostfile" ] || announce_login &

trap stop TERM INT
# Waiting, rather than exec, lets this shell reap the orphans of every session.
env -i "$sshd" -D -e -f "$setup/sshd_config" "$@" &
wait $!
# A job's pod restarts only a container that fails.
[ -z "$runner" ]
