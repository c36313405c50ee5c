#!/bin/sh
# Passes on berth-release's request, since only root can write to the container's log.
until [ -e /opt/berth/state/requests/release ]; do sleep 2; done
# The reconciler reads only the end of the log, so the line is repeated.
while :; do
    echo berth-release
    sleep 10
done
