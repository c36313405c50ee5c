#!/bin/sh
# The command of the job that `berth fabric test` submits.
[ "$NODE_RANK" = 0 ] || exit 0
PATH=$PATH:/opt/amazon/openmpi/bin:/opt/nccl-tests/build:/usr/local/bin
for tool in mpirun all_reduce_perf; do
    command -v "$tool" >/dev/null || { echo "berth-fabric: the image lacks $tool" && exit 127; }
done

# NCCL's log goes to files, where it cannot break into the table. Without the security group's self rules a run hangs.
# MPI's own traffic stays on TCP, so that only NCCL is tested.
"$(command -v mpirun)" --hostfile /opt/berth/setup/hostfile -np $((NNODES * NPROC_PER_NODE)) --bind-to none \
    --timeout 600 --mca pml ^cm --mca btl tcp,self -x NCCL_DEBUG=INFO -x NCCL_DEBUG_FILE=/tmp/berth-nccl.%p \
    "$(command -v all_reduce_perf)" -b 1K -e 4G -f 4 -g 1 -c 1 -n 20
status=$?

while read -r peer _; do
    ssh -n -o BatchMode=yes "$peer" "grep -h -E 'NET/(OFI|Plugin)|Using network|WARN' /tmp/berth-nccl.*"
done </opt/berth/setup/hostfile
exit "$status"
