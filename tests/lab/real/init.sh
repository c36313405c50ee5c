#!/bin/bash
# Runs a node's servers, inside the node. It ends when any of them does.
set -euo pipefail
: "${NODE_ADDRESS:?}" "${HUB_ADDRESS:?}" "${POD_NETWORK:?}" "${CGROUP_VERSION:?}"
: "${VCPUS:?}" "${MEMORY_MIB:?}" "${HUGEPAGES_MIB:?}"

connect() {
    ip link set lo up
    ip link set eth0 up
    # The made-up EFA counters are seen only where this interface is.
    ip link add on-host type bridge
    ip address add "$NODE_ADDRESS/24" dev eth0
    ip route add default via "$HUB_ADDRESS"
    echo 1 >/proc/sys/net/ipv4/ip_forward
    mkdir -p /etc/cni/net.d
    sed "s|POD_NETWORK|$POD_NETWORK|" /lab/files/cni.json >/etc/cni/net.d/lab.conflist
}

mount_cgroups_v1() {
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for controllers in $(cut -d : -f 2 /proc/self/cgroup | xargs); do
        local folder=/sys/fs/cgroup/${controllers#name=}
        mkdir "$folder"
        mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$folder"
    done
}

mount_cgroups_v2() {
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # Only a cgroup without processes can hand its controllers down.
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    sed -E 's/[a-z_]+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
}

# pretend FILE VALUE: covers one of the kernel's files with a private one.
pretend() {
    local private
    private=$(mktemp)
    echo "$2" >"$private"
    [ ! -e "$1" ] || mount --bind "$private" "$1"
}

# The kubelet then reports the instance type's size. Nothing is set aside, and pods see the machine as it is.
pretend_hardware() {
    pretend /proc/meminfo "$(sed "s/^MemTotal:.*/MemTotal: $((MEMORY_MIB * 1024)) kB/" /proc/meminfo)"
    pretend /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages $((HUGEPAGES_MIB / 2))
    mount -t tmpfs tmpfs /sys/devices/system
    seq -f /sys/devices/system/cpu/cpu%g/topology 0 $((VCPUS - 1)) | xargs mkdir -p
    # It counts every CPU, but gives pods only those that are online.
    awk '/^Cpus_allowed_list/ { print $2 }' /proc/self/status >/sys/devices/system/cpu/online
    for ((cpu = 0; cpu < VCPUS; cpu++)); do
        echo $cpu >/sys/devices/system/cpu/cpu$cpu/topology/core_id
        echo 0 >/sys/devices/system/cpu/cpu$cpu/topology/physical_package_id
    done
}

# Importing the images would take every node many seconds. So it gets copies of containerd's databases, and
# links to the layers, which all nodes share.
borrow_images() {
    local store=/lab/debian/containerd snapshotter=io.containerd.snapshotter.v1.overlayfs
    mkdir -p /var/lib/containerd/$snapshotter/snapshots
    cp -R $store/io.containerd.{metadata.v1.bolt,content.v1.content} /var/lib/containerd
    cp $store/$snapshotter/metadata.db /var/lib/containerd/$snapshotter
    ln -s $store/$snapshotter/snapshots/* /var/lib/containerd/$snapshotter/snapshots
}

connect
borrow_images
mount -t sysfs sysfs /sys
"mount_cgroups_v$CGROUP_VERSION"
# The kubelet sets these as it starts, and they would hold for the whole machine.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes}; do
    pretend "/proc/sys/$setting" 0
done
pretend_hardware
mount --make-rshared /

# In place of a device plugin, every container is given the node's made-up EFA devices.
efa='{"destination": "/efa", "type": "bind", "source": "/lab/node/efa", "options": ["bind"]}'
ctr oci spec | sed "s|\"mounts\": \[|&$efa,|" >/run/container.json

containerd --config /lab/files/containerd.toml &>/var/log/containerd.log &
until [ -S /run/containerd/containerd.sock ]; do
    kill -0 $!
    sleep 0.1
done

# With a cloud provider, the kubelet leaves the node's addresses to the lab.
run_kubelet() {
    kubelet --config /lab/files/kubelet.yaml --kubeconfig /lab/node/kubeconfig --cloud-provider external \
        --node-ip "$NODE_ADDRESS" --cluster-dns "$HUB_ADDRESS" &>>/var/log/kubelet.log
}
# As it starts, kubelet 1.34 now and then dies of a data race of its own. systemd would restart it.
(run_kubelet || run_kubelet) &
# The size of the connection table is another setting of the whole machine.
kube-proxy --kubeconfig /lab/node/kubeconfig --conntrack-max-per-core 0 --iptables-min-sync-period 0 \
    &>/var/log/kube-proxy.log &
wait -n
