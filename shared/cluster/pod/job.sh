#!/bin/sh
# Runs a job's command once, stops its programs, and readies its results. It runs as root beside sshd.
#
# It and the two helper containers tell each other how far they are by files in /opt/berth/job:
#
#   account    job.sh      dev exists, with this user and group
#   unpacked   job-watch   the folder is in place, and the bucket takes uploads
#   started    job.sh      the command has been started, and must never be again
#   stop       job-watch   time is up; start.sh writes it too, when the pod is deleted
#   exit       job.sh      the command's exit status
#   quiet      job.sh      no program runs any more, so the logs and results are final
#   stored     job-store   the logs and results are in the bucket
setup=/opt/berth/setup
job=/opt/berth/job
read -r grace_seconds <"$setup/job_grace_seconds"

# publish NAME TEXT: a reader sees the whole text or no file.
publish() {
    echo "$2" >"$job/$1.new" && mv "$job/$1.new" "$job/$1"
}

must_stop() {
    [ -e "$job/stop" ] || [ -s /opt/berth/live/job_stop ]
}

has_exited() {
    [ -s "$job/task/status" ] || [ -e "$job/ssh-status" ]
}

# wait_for SECONDS FILE
wait_for() {
    deadline=$(($(date +%s) + $1))
    until [ -e "$2" ]; do
        [ "$(date +%s)" -le "$deadline" ] || return 1
        sleep 0.1
    done
}

# A login gives the command just what `berth ssh` would, and needs no tool for changing the user.
start_command() {
    : >"$job/started"
    (
        ssh -n -T -F "$setup/ssh_config" -o BatchMode=yes -o LogLevel=ERROR -o HostName=127.0.0.1 berth-self \
            "exec $setup/berth-task" >>"$job/stdout" 2>>"$job/stderr"
        publish ssh-status $?
    ) &
}

stop_programs() {
    [ ! -e "$job/stopped" ] || return 0
    (sh "$setup/stop.sh" term; : >"$job/stopped") &
    if ! wait_for "$grace_seconds" "$job/stopped"; then
        sh "$setup/stop.sh" kill
        : >"$job/stopped"
    fi
    # The last output is still on its way.
    wait_for 5 "$job/ssh-status"
}

copy_linked() {
    sh "$setup/links.sh" 2>"$job/link-errors.new"
    mv "$job/link-errors.new" "$job/link-errors"
}

run_command() {
    start_command
    until has_exited || must_stop; do sleep 0.2; done
    has_exited || stop_programs
    publish exit "$(cat "$job/task/status" 2>/dev/null || cat "$job/ssh-status" 2>/dev/null || echo 137)"
}

# A pod with no container left can be removed at once, which gives the next job its GPUs seconds sooner. A group's
# pods stay, since its owner may need them all to fix one node's upload.
end_pod_once_stored() {
    until [ -e "$job/stored" ]; do sleep 0.05; done
    # Without the message, as on a full disk, berth would take the exit for a loss.
    printf berth-job-finished >/dev/termination-log && kill -TERM 1
}

[ ! -e "$job/quiet" ] || exit 0
chmod 755 "$job"
account=$(id -u dev):$(id -g dev)
mkdir -p "$job/task"
chown "$account" "$job/task"
publish account "$account"

if [ -e "$job/started" ]; then
    # The container has been restarted, as after running out of memory, and its programs were killed.
    [ -e "$job/exit" ] || publish exit 137
    : >>"$job/ssh-status"
else
    # A lease begins only when every node is ready, so an attempt that fails has run nothing.
    until [ -s /opt/berth/live/expires_at ] || must_stop; do sleep 0.05; done
    must_stop || run_command
fi

if [ -e "$job/started" ]; then
    # In a group, other nodes may still run programs here, as mpirun does.
    until [ ! -s "$setup/hostfile" ] || must_stop; do sleep 0.2; done
    stop_programs
    copy_linked
    # Meanwhile the owner may make room.
    while [ -s "$job/link-errors" ] && sleep 30; do copy_linked; done &
fi
: >"$job/quiet"
[ -s "$setup/hostfile" ] || end_pod_once_stored &
