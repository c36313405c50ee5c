#!/bin/sh
# ready.sh [LOST_MEMBER]...
# Passes when a real login works: to this pod and, in a group, to every member that is not lost.
set -eu
PATH=/usr/bin:/bin:/usr/local/bin:$PATH
unset LD_PRELOAD LD_LIBRARY_PATH
setup=/opt/berth/setup
state=/opt/berth/state

login() {
    env -i PATH="$PATH" ssh -n -F "$setup/ssh_config" -o BatchMode=yes -o ConnectTimeout=5 "$@" exit
}

# No node's command may start before every node has the job's folder.
[ ! -e "$setup/job.sh" ] || [ -e /opt/berth/job/unpacked ]

login -o HostName=127.0.0.1 berth-self

# Each member is reached once. After a restart, a member that has been lost since must not hold this one back.
while read -r peer _; do
    case " $* " in *" $peer "*) continue ;; esac
    [ -e "$state/reached-$peer" ] || login "$peer"
    : >"$state/reached-$peer"
done <"$setup/hostfile"
