#!/bin/sh
# Tells every open terminal when the lease has 30, 15 and 5 minutes left, and of berth's latest notice.
set -u

# tell STEP TEXT: writes to each terminal that has not been told of this step.
tell() {
    for terminal in /dev/pts/[0-9]*; do
        [ -c "$terminal" ] || continue
        told="$told $terminal=$1;"
        case $before in *" $terminal=$1;"*) continue ;; esac
        # In the background, because a terminal that is paused would block the others.
        printf '\r\n\aberth: %s\r\n' "$2" >"$terminal" &
    done
}

newline=$(printf '\r\n ')
# Each open terminal, with each step that it was last told of. A new end makes a step due again.
told=
while sleep 2; do
    before=$told
    told=
    notice=$(cat /opt/berth/live/notice)
    [ -z "$notice" ] || tell "$notice" "$notice"

    end=$(cat /opt/berth/live/expires_at)
    [ -n "$end" ] || continue
    minutes=$(((end - $(date +%s) + 59) / 60))
    due=
    for step in 30 15 5; do
        [ "$minutes" -gt "$step" ] || due=$end/$step
    done
    if [ -n "$due" ] && [ "$minutes" -ge 1 ]; then
        advice=", or on your own machine run:$newline   berth extend $BERTH_RESERVATION_ID --hours 1"
        # Its owner cannot extend a lease that an admin has shortened, and has no use for more idle time.
        [ -z "$notice" ] || advice=.
        tell "$due" "this reservation ends in $minutes min. Save your work$advice"
    fi
done
