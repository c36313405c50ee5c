#!/bin/sh
# Replaces start.sh when the pod is deleted: sends the user's programs SIGTERM, and waits for them.
# The kernel kills whatever is left when this exits, and the kubelet does when the grace period ends.
# job.sh runs it too, as `stop.sh term` and then `stop.sh kill`, while the pod stays.
#
# A "handler" is a program that catches, blocks or ignores SIGTERM, so it may be saving its work. Signalling everything
# at once would kill it halfway: by SIGHUP when its terminal closes, or by SIGPIPE when its output's reader dies.
# So whatever a handler depends on is spared until every handler has exited. For example, in
#     tmux new 'python train.py | grep loss'
# python is signalled first, and the shell and grep only after it.

# Anywhere but in a pod, this would signal programs that are not the pod's.
mode=${1-}
[ $$ = 1 ] || { [ -n "$mode" ] && [ -e /opt/berth/job/started ]; } || exit 0

# Bits in the signal masks of /proc/PID/stat.
sigterm=$((1 << 14))
sigtstp=$((1 << 19))
sigvtalrm=$((1 << 25))

# read_process PID: sets the variables that describe it. Fails if it has exited.
read_process() {
    pid=$1
    stat=
    # The name may hold any character, a newline too.
    { while IFS= read -r line; do stat=$stat$line; done <"/proc/$pid/stat"; } 2>/dev/null
    [ -n "$stat" ] || return 1
    name=${stat#*\(}
    name=${name%\)*}
    # shellcheck disable=SC2086 # The fields are meant to be split.
    set -- ${stat##*\)}
    parent=$2 group=$3 session=$4 terminal=$5 blocked=${30} ignored=${31} caught=${32}
    # A zombie with several threads has lost only its main one.
    [ "$1" != Z ] || [ "${18}" -gt 1 ]
}

# contains LIST PID
contains() {
    case "$1 " in *" $2 "*) return 0 ;; esac
    return 1
}

arguments() {
    { tr '\0' '\n' <"/proc/$pid/cmdline"; } 2>/dev/null
}

is_shell() {
    arguments | head -n 1 | grep -Eq '(^|[-/])((a|ba|da|z|k|mk|c|tc|fi|xon)?sh|nu)$'
}

# For job control, it leads a process group and ignores Ctrl-Z.
is_interactive_shell() {
    [ "$pid" = "$group" ] && [ $((ignored & sigtstp)) != 0 ] && is_shell
}

# Fails for what only carries the user's programs. Those are never signalled, and never waited for.
is_program() {
    # berth's own scripts are in the first process's session, and every login has another.
    [ "$pid" != 1 ] && [ "$session" != 1 ] || return 1
    case $name in
    sshd | sshd-* | tmux | tmux:* | screen | SCREEN | sudo | su | tee | berth-task) return 1 ;;
    esac
    ! is_interactive_shell
}

is_handler() {
    [ $(((caught | blocked | ignored) & sigterm)) != 0 ]
}

# The program at the other end gets its SIGTERM from its own pod, and needs this connection while it saves.
is_ssh_to_member() {
    [ "$name" = ssh ] && arguments | grep -Eq '^(dev@)?node-[0-9]+(\.|$)'
}

# bash catches every fatal signal once it has an EXIT trap, and then dies of SIGTERM without waiting for its command.
# With no interactive shell above it, the terminal would close.
is_script_that_holds_terminal() {
    [ "$terminal" != 0 ] && [ "$group" = "$session" ] && [ $((caught & sigvtalrm)) != 0 ] && is_shell
}

find_programs() {
    programs=
    for folder in /proc/[0-9]*; do
        if read_process "${folder#/proc/}" && is_program; then
            programs="$programs $pid"
        fi
    done
}

# Spares the ancestors that the current process depends on: plain wrappers, and whatever provides its terminal.
spare_ancestors() {
    own_terminal=$terminal
    while [ "$parent" -gt 1 ] && read_process "$parent"; do
        if ! is_handler || { [ "$own_terminal" != 0 ] && [ "$terminal" != "$own_terminal" ]; }; then
            spared="$spared $pid"
        elif is_program && is_script_that_holds_terminal; then
            spared="$spared $pid"
            awaited="$awaited $pid"
        fi
    done
}

# Suspends the job's scripts above the current process, or each would begin its next step once that has exited.
# A script under another handler is left to run, since that handler may be waiting for it.
suspend_scripts() {
    scripts=
    while [ "$parent" -gt 1 ] && read_process "$parent"; do
        if [ "$name" = berth-task ]; then
            for script in $scripts; do kill -STOP "$script" 2>/dev/null; done
            return
        elif is_handler || [ "$terminal" != 0 ]; then
            return
        elif is_shell; then
            scripts="$scripts $pid"
        fi
    done
}

# A shell runs its trap only once its current command has ended, so a handler's descendants are signalled with it.
has_signalled_ancestor() {
    while [ "$parent" -gt 1 ] && read_process "$parent"; do
        if contains "$handlers" "$pid" && ! contains "$spared" "$pid"; then
            return 0
        fi
    done
    return 1
}

choose_spared() {
    handlers=
    handler_groups=
    for program in $programs; do
        if read_process "$program" && is_handler; then
            handlers="$handlers $pid"
            handler_groups="$handler_groups $group"
            if is_ssh_to_member; then
                spared="$spared $pid"
                awaited="$awaited $pid"
            fi
            spare_ancestors
            [ "$mode" != term ] || { read_process "$program" && suspend_scripts; }
        fi
    done
    # The rest of a handler's pipeline is in its process group.
    for program in $programs; do
        if read_process "$program" && ! is_handler && contains "$handler_groups" "$group"; then
            has_signalled_ancestor || spared="$spared $program"
        fi
    done
}

# signal PID: its parent goes first, or that could see its child die and exit before it had been told to save.
signal() {
    if contains "$programs" "$1" && ! contains "$visited" "$1" && read_process "$1"; then
        visited="$visited $1"
        signal "$parent"
        if ! contains "$spared" "$1"; then
            # A program that was suspended with Ctrl-Z acts on SIGTERM only once it runs again.
            kill -TERM "$1" 2>/dev/null && kill -CONT "$1" 2>/dev/null
            awaited="$awaited $1"
        fi
    fi
}

signal_programs() {
    visited=
    for program in $programs; do
        signal "$program"
    done
}

# A new orphan counts too: a handler may leave its saving to a child in the background.
is_anything_running() {
    for folder in /proc/[0-9]*; do
        read_process "${folder#/proc/}" || continue
        contains "$awaited" "$pid" && return 0
        [ "$parent" = 1 ] && ! contains "$programs" "$pid" && is_program && return 0
    done
    return 1
}

wait_for_programs() {
    while is_anything_running; do sleep 0.2; done
    # One pass over /proc misses a child that is started during the pass. The pause also lets the last output through.
    sleep 0.2
    while is_anything_running; do sleep 0.2; done
}

spared=
awaited=
find_programs
if [ "$mode" = kill ]; then
    # shellcheck disable=SC2086 # The list is meant to be split.
    kill -KILL $programs 2>/dev/null
    exit 0
fi
# One pass can miss a program that starts during it.
[ -n "$programs" ] || find_programs
[ -n "$programs" ] || exit 0
choose_spared
signal_programs
wait_for_programs

if [ -n "$spared" ]; then
    spared=
    find_programs
    signal_programs
    wait_for_programs
fi
