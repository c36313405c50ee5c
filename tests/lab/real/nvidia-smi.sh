#!/bin/sh
# A stand-in for the two questions that berth asks. With no device plugin to hide any, every pod sees all its node's GPUs.
# Each is idle, unless the pod's /tmp/gpu-use has another answer, such as 87 or [N/A].
read -r count </efa/gpus
for number in $(seq 0 $((count - 1))); do
    case $* in
    -L) echo "GPU $number: Made-up GPU (UUID: GPU-$number)" ;;
    '--query-gpu=utilization.gpu --format=csv,noheader,nounits') cat /tmp/gpu-use 2>/dev/null || echo 0 ;;
    *) exit 2 ;;
    esac
done
