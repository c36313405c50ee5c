#!/bin/sh
# Runs a job's setup and command as dev. The user's variables are all set here, so ours begin with berth_.
berth_setup=/opt/berth/setup
berth_task=/opt/berth/job/task
read -r berth_folder <"$berth_setup/job_folder"
[ -s "$berth_setup/job_stderr" ] || exec 2>&1

# The user's PATH may lack the system's tools, so those are found with `command -p`.
run() {
    "$SHELL" -c "$(command -p cat "$berth_setup/$1")"
}

set_up() {
    [ -s "$berth_setup/job_setup" ] || return 0
    run job_setup || return
    : >"$berth_task/set-up"
    while read -r berth_peer _; do
        until ssh -n -o BatchMode=yes -o LogLevel=QUIET "$berth_peer" test -e "$berth_task/set-up"; do
            [ ! -s /opt/berth/live/job_stop ] && [ ! -e /opt/berth/job/stop ] || return 143
            command -p sleep 1
        done
    done <"$berth_setup/hostfile"
    # What the setup wrote is no result, even where file times are in whole seconds.
    command -p sleep 1
}

# Results are the files that change from now on. On a disk, they count from the first try.
mark_start() {
    : >"$berth_task/began"
    [ -e "$berth_folder.began" ] || : >"$berth_folder.began"
}

cd "$berth_folder" && set_up && mark_start && run job_command
berth_status=$?
echo "$berth_status" >"$berth_task/status"
exit "$berth_status"
