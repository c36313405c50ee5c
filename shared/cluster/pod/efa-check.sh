#!/bin/sh
# efa-check.sh count|loopback|image REPORT [SECONDS]
# efa-check.sh link REPORT SECONDS PATIENCE_SECONDS NEXT_MEMBER
# Gathers facts about this pod's EFA devices and this image. It judges nothing: berth does, from the report.

mode=$1
report=$2
limit=${3:-30}
patience=${4:-}
neighbour=${5:-}
root=${BERTH_EFA_ROOT:-}
work=${TMPDIR:-/tmp}/berth-efa.$$
PATH=$PATH:/opt/amazon/efa/bin
# Below the ephemeral range, so that no connection of the host's can be using one.
first_port=29600
link_port=29590
link_result=/opt/berth/state/link-check
# After this many devices have failed alone, the verdict is clear and the others are not worth their time limits.
most_failures=3

# The counting uses only the shell's own commands, so that a tool missing from the image never looks like a missing device.
list_devices() {
    usable=
    for verbs in "$root"/sys/class/infiniband_verbs/uverbs*; do
        node=$root/dev/infiniband/${verbs##*/}
        # sysfs lists all the host's devices. Only those given to this pod are in /dev.
        if ! [ -e "$node" ] || ! read -r name <"$verbs/ibdev"; then
            continue
        fi
        driver=$(cd -P "$root/sys/class/infiniband/$name/device/driver" && echo "${PWD##*/}")
        if [ "$driver" != efa ]; then
            echo "stranger $name"
        elif (: <>"$node"); then
            echo "device $name"
            usable="$usable $name"
        else
            echo "closed $name"
        fi
    done
}

# The sum of the device's counters of sent bytes, since firmware may count a loopback in only one of them.
# The kernel shows them only on the host network, so elsewhere this prints nothing.
sent_bytes() {
    sum=
    for counter in tx_bytes send_bytes; do
        read -r bytes <"$root/sys/class/infiniband/$1/ports/1/hw_counters/$counter" && sum=$((${sum:-0} + bytes))
    done 2>/dev/null
    echo "$sum"
}

# pingpong DEVICE ARGUMENT...
# Older libfabric ignores FI_EFA_IFACE, so -d pins it too. By default the traffic would go by shared memory, and every
# process would first spend seconds starting CUDA on the same GPU.
pingpong() {
    device=$1
    shift
    FI_EFA_IFACE=$device FI_EFA_ENABLE_SHM_TRANSFER=0 FI_HMEM=system \
        timeout -s KILL "$limit" fi_pingpong -p efa -e rdm -d "$device-rdm" -S 4096 "$@" >/dev/null
}

# loopback DEVICE PORT: prints the client's exit code, and by how much the device's own counter rose.
loopback() {
    before=$(sent_bytes "$1")
    pingpong "$1" -B "$2" &
    server=$!
    # The server takes one connection only, so it cannot be probed. 111 says that it is not listening yet.
    while sleep 0.2; do
        pingpong "$1" -P "$2" 127.0.0.1
        status=$?
        if [ "$status" != 111 ] || ! kill -0 "$server"; then break; fi
    done
    wait "$server"
    # The kernel caches the counters for a moment.
    sleep 0.2
    after=$(sent_bytes "$1")
    if [ -n "$before" ] && [ -n "$after" ]; then rise=$((after - before)); else rise=unknown; fi
    echo "loopback $1 $status $rise"
}

# Tests each device that failed once more, alone and with twice the time, since the others' load may have been the cause.
retry_failures() {
    limit=$((limit * 2))
    failures=0
    for name in $usable; do
        read -r _ _ status _ <"$work/$name"
        if [ "$status" = 0 ]; then
            continue
        elif [ "$failures" -ge "$most_failures" ]; then
            : >"$work/$name"
            continue
        fi
        port=$((port + 1))
        loopback "$name" "$port" >"$work/$name"
        [ "$status" = 0 ] || failures=$((failures + 1))
    done
}

# has_tools TOOL...
has_tools() {
    for tool in fi_pingpong timeout sleep mkdir cat "$@"; do
        command -v "$tool" >/dev/null || { echo "no-tool $tool" && return 1; }
    done
}

test_devices() {
    has_tools || return
    mkdir -p "$work"
    port=$first_port
    for name in made-up $usable; do
        loopback "$name" "$port" >"$work/$name" &
        port=$((port + 1))
    done
    wait
    retry_failures
    cat "$work"/*
}

has_time() {
    read -r deadline <"$work/deadline"
    [ "$(date +%s)" -lt "$deadline" ]
}

# give_up_in SECONDS
give_up_in() {
    echo $(($(date +%s) + $1)) >"$work/deadline.new" && mv "$work/deadline.new" "$work/deadline"
}

# Answers the member before this one. A server whose traffic is lost never returns by itself, so each has a time limit.
# That is twice the client's, so that a client which meets the end of one has the middle of the next for its retry.
answer_neighbour() {
    limit=$((limit * 2))
    until pingpong "$1" -B "$link_port"; do
        has_time || return
        sleep 0.2
    done
}

# Prints the exit code of the last exchange with the next member. One that fails is tried once more.
call_neighbour() {
    outcome=absent
    retry_until=
    while has_time && [ "$(date +%s)" -le "${retry_until:-$deadline}" ] && sleep 0.3; do
        address=$(getent hosts "$neighbour") || continue
        address=${address%% *}
        case $address in *:*) outcome=ipv6 && break ;; esac
        pingpong "$1" -P "$link_port" "$address"
        status=$?
        [ "$status" != 111 ] || continue
        earlier=$outcome
        outcome=$status
        if [ "$status" = 0 ] || [ "$earlier" != absent ]; then break; fi
        retry_until=$(($(date +%s) + limit * 3))
    done
    # The verdict needs this report more than it needs an answer to a member that is late.
    [ "$outcome" = 0 ] || give_up_in $((limit * 2))
    echo "link $outcome"
}

test_link() {
    has_tools date getent mv || return
    list_devices >/dev/null
    # shellcheck disable=SC2086 # Only the first is used.
    set -- $usable
    [ $# -gt 0 ] || return
    mkdir -p "$work"
    give_up_in "$patience"
    answer_neighbour "$1" &
    loopback made-up $((link_port + 1)) >"$work/control" &
    call_neighbour "$1"
    wait
    cat "$work/control"
}

# libraries PATTERN
libraries() (
    IFS=:
    for folder in ${LD_LIBRARY_PATH:-} "$root"/opt/*/lib* "$root"/opt/*/*/lib* "$root"/usr/lib* "$root"/usr/local/lib*; do
        # shellcheck disable=SC2231 # It is a pattern.
        for file in "$folder"/$1 "$folder"/*-linux-gnu/$1; do
            [ ! -e "$file" ] || echo "$file"
        done
    done
)

has_library() {
    [ -n "$(libraries "$1")" ]
}

# Builds of aws-ofi-nccl for NGC's images leave the name libnccl-net.so to NVIDIA's own plugin.
describe_plugin() {
    for suffix in ofi aws-ofi; do
        libraries "libnccl-net-$suffix.so" | while read -r file; do
            [ -e "${file%/*}/libnccl-net.so" ] || { echo "named-plugin $suffix" && break; }
        done
    done
    setting=${NCCL_NET_PLUGIN:-}
    if [ -z "$setting" ] && [ -r "$root/etc/nccl.conf" ]; then
        while IFS='=' read -r name value; do
            [ "$name" != NCCL_NET_PLUGIN ] || setting=$value
        done <"$root/etc/nccl.conf"
    fi
    # The value may be the user's, and must not add lines to the report or push its end out.
    case $setting in
    '' | *[!A-Za-z0-9_.,/-]*) ;;
    *) printf 'plugin-setting %.200s\n' "$setting" ;;
    esac
}

describe_image() {
    describe_plugin
    has_library 'libfabric.so*' || echo "lacks libfabric"
    has_library 'libnccl-net*.so*' || echo "lacks aws-ofi-nccl"
    # shellcheck disable=SC3045 # Every shell in use has -l, and without it the line is only empty.
    echo "memlock $(ulimit -l)"
}

write_report() {
    echo "berth-efa 1"
    case $mode in
    link)
        # After a reboot the kubelet runs this again, when no neighbour answers any more.
        [ -e "$link_result" ] || { test_link >"$link_result.new"; mv "$link_result.new" "$link_result"; }
        cat "$link_result"
        ;;
    image) describe_image ;;
    *)
        list_devices
        [ "$mode" != loopback ] || test_devices
        describe_image
        ;;
    esac
    echo end
}

# A container's first process ignores SIGTERM without a trap, and a trap waits for a command in the foreground.
trap 'exit 143' TERM
write_report >"$report" &
wait $!
