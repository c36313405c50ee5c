#!/bin/sh
# berth-release: ends the reservation from inside, as in `train.sh; berth-release`.
if [ $# -gt 0 ]; then
    echo "Usage: berth-release
Ends this reservation on all its nodes, as \`berth cancel\` would. Programs that still run get time to save." >&2
    case $1 in -h | --help) exit 0 ;; *) exit 2 ;; esac
fi
if [ -e /opt/berth/setup/job.sh ]; then
    echo "berth-release: a job gives back its hosts when its command ends, so there is nothing to do." >&2
    exit 0
fi

# The pod is stopping, which is what was asked.
trap 'exit 0' TERM
true >/opt/berth/state/requests/release || exit 1
echo "berth: this reservation ends within two minutes, whether or not you wait." >&2
for _ in 1 2 3 4 5 6 7 8 9 10; do
    sleep 60 &
    wait $!
done
echo "berth-release: berth has not seen the request after 10 minutes. On your own machine run \
\`berth cancel $BERTH_RESERVATION_ID\`, and ask the operator to run \`berth doctor\`." >&2
exit 1
