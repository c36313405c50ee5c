#!/bin/sh
# room.sh GIB: passes if the node's disk has this much to spare, above the 15% at which the kubelet evicts pods.
wanted_kib=$(($1 * 1024 * 1024))
# shellcheck disable=SC2046 # The fields are meant to be split.
set -- $(df -Pk / | tail -n 1)
[ $(($4 - $2 * 15 / 100)) -ge "$wanted_kib" ]
