#!/bin/sh
# A stand-in for nccl-tests, which needs GPUs. The lab sets `network` and `bandwidth` for each node.
: "${network:?}" "${bandwidth:?}" "${OMPI_COMM_WORLD_RANK:?}"
[ "${NCCL_DEBUG:-}" != INFO ] || {
    prefix="$(hostname):$$:$$ [0] NCCL INFO"
    if [ "$network" = Socket ]; then
        echo "$prefix NET/Plugin: Could not find: libnccl-net.so"
    else
        echo "$prefix NET/OFI Selected provider is efa (found 1 nics)"
    fi
    echo "$prefix Using network $network"
} >"${NCCL_DEBUG_FILE%\%p}$$"

[ "$OMPI_COMM_WORLD_RANK" = 0 ] || exit 0
for rank in $(seq 0 $((OMPI_COMM_WORLD_SIZE - 1))); do
    echo "#  Rank $rank Group 0 Pid 1 on somewhere device 0 [0x53] Made-up GPU"
done
echo "      1024        256 float sum -1 50.0 0.02 0.02 0 50.0 0.02 0.02 0"
echo "4294967296 1073741824 float sum -1 9000 $bandwidth $bandwidth 0 9000 $bandwidth $bandwidth 0"
echo "# Out of bounds values : 0 OK"
