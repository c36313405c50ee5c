#!/bin/sh
# berth-time-left: prints how much of the lease is left.
case $#:${1-} in
0: | 1:--seconds) ;;
*)
    echo "Usage: berth-time-left [--seconds]
Prints how much of this reservation's lease is left. With --seconds it prints only a number, for scripts." >&2
    case $1 in -h | --help) exit 0 ;; *) exit 2 ;; esac
    ;;
esac

# The end reaches the pod a moment after logins work, and the kubelet can be 90 seconds late with it.
waited=0
until end=$(cat /opt/berth/live/expires_at) && [ -n "$end" ]; do
    if [ $((waited += 1)) -gt 120 ]; then
        echo "berth-time-left: the lease has not begun. \`berth show\` on your own machine says why." >&2
        exit 1
    fi
    sleep 1
done
left=$((end - $(date +%s)))
[ "$left" -gt 0 ] || left=0

if [ $# -gt 0 ]; then
    echo "$left"
else
    echo "$((left / 3600))h $((left % 3600 / 60))m left, until $(date -u -d "@$end" '+%Y-%m-%d %H:%M UTC')."
    notice=$(cat /opt/berth/live/notice)
    [ -z "$notice" ] || printf '%s\n' "$notice"
fi
