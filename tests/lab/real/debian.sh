#!/bin/bash
# Usage: debian.sh PREFIX
# Makes PREFIX/root, which nodes boot from, the nodes' images in PREFIX/containerd and the registry's in
# PREFIX/registry, out of the packages that this machine's apt offers. One tree grows in four steps, and the first
# three become image layers.
set -euo pipefail
here=$(dirname "$(realpath "$0")")
mkdir -p "$1"
cd "$1"
root=$PWD/root
umask 022

# apt with lists of its own, for which "installed" means installed in the tree.
apt_get() {
    apt-get -qq -o Dir::State="$PWD/apt" -o Dir::Cache="$PWD/apt" -o Dir::State::status="$root/var/lib/dpkg/status" \
        -o APT::Sandbox::User=root "$@"
}

# download FOLDER PACKAGE...
download() {
    mkdir -p "$root/$1/partial"
    apt_get -o Dir::Cache::archives="$root/$1" install --yes --download-only --no-install-recommends "${@:2}"
}

# Unpacks a folder of packages without running their scripts.
extract() {
    for package in "$root/$1"/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -C "$root" --keep-directory-symlink -x
    done
}

inside() {
    env -i PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive unshare --net --pid --fork --root="$root" "$@"
}

bootstrap() {
    for folder in bin sbin lib lib64; do
        mkdir -p "$root/usr/$folder"
        ln -s "usr/$folder" "$root/$folder"
    done
    download first '?essential' apt mawk
    extract first
    mknod -m 666 "$root/dev/null" c 1 3
    ln -s mawk "$root/usr/bin/awk"
    echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/lab"
    # As in Debian's own images, installing a server does not start it.
    printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
    chmod +x "$root/usr/sbin/policy-rc.d"
    # The other packages' scripts need the accounts and folders that these two make.
    (cd "$root" && inside dpkg --install --force-depends first/base-passwd_*.deb first/base-files_*.deb)
    inside dpkg --install --force-depends --recursive first
    rm -r "$root/first"
}

# Puts packages where the tree's own apt finds them without a network.
publish() {
    download srv/packages "$@"
    for package in "$root"/srv/packages/*.deb; do
        dpkg-deb --field "$package"
        printf 'Filename: %s\nSize: %s\nSHA256: %s\n\n' \
            "${package##*/}" "$(stat -c %s "$package")" "$(digest "$package")"
    done >"$root/srv/packages/Packages"
    echo 'deb [trusted=yes] file:/srv/packages ./' >"$root/etc/apt/sources.list"
}

digest() {
    sha256sum <"$1" | cut -d ' ' -f 1
}

# layer NAME FIND_TEST...: what no test reads is left out.
layer() {
    (cd "$root" && find . -regextype egrep -regex '.*/(share/(doc|info|locale|man|zoneinfo)|gconv)/.*' -o "${@:2}" -print0) |
        tar -C "$root" --null --no-recursion --files-from - -cf "archive/$1"
}

# image NAME LAYER...: writes the image's configuration, and prints its line of the manifest.
image() {
    local layers=() digests=()
    for layer in "${@:2}"; do
        layers+=("\"$layer\"")
        digests+=("\"sha256:$(digest "archive/$layer")\"")
    done
    local IFS=,
    printf '{"architecture": "%s", "os": "linux", "config": %s, "rootfs": {"type": "layers", "diff_ids": [%s]}}' \
        "$(dpkg --print-architecture)" "$(cat "$here/image.json")" "${digests[*]}" >"archive/$1.json"
    printf '{"Config": "%s.json", "RepoTags": ["lab.invalid/%s:1"], "Layers": [%s]}' "$1" "$1" "${layers[*]}"
}

mkdir -p apt/lists/partial archive "$root/var/lib/dpkg"
touch "$root/var/lib/dpkg/status"
# A source that is out of reach matters only if a package is then missing, and that is reported.
apt_get update || true

bootstrap
shell_packages=(libfabric-bin openssh-server openssh-client python3 rsync sudo)
publish "${shell_packages[@]}"
layer debian -true

inside apt-get -qq update
inside apt-get -qq install --yes --no-install-recommends "${shell_packages[@]}"
layer openssh -cnewer "$PWD/archive/debian"

download more openmpi-bin
inside dpkg --install --recursive more
rm -r "$root/more"
layer mpi -cnewer "$PWD/archive/openssh"

download last containerd runc containernetworking-plugins iptables nftables iproute2 mount busybox-static docker-registry
extract last
rm -r "$root/last" apt
for program in ip{,6}tables{,-save,-restore}; do
    ln -s xtables-nft-multi "$root/usr/sbin/$program"
done

mkdir -p pause/bin busybox/bin own-dev/{etc,usr/bin} pulled/etc
cp "$root/bin/busybox" pause/bin/sleep
cp "$root/bin/busybox" busybox/bin
busybox/bin/busybox --install busybox/bin
# As in Red Hat's family, sh is bash. The account is one that nobody was meant to log in to.
ln -s bash own-dev/usr/bin/sh
cp -p "$root"/etc/{passwd,shadow,group} own-dev/etc
echo 'dev:x:1000:1000::/app:/usr/sbin/nologin' >>own-dev/etc/passwd
echo 'dev:!:20000::::::' >>own-dev/etc/shadow
echo 'dev:x:1000:' >>own-dev/etc/group
# No node has this layer, so a pod that sees the file has downloaded it.
echo 'from the registry' >pulled/etc/pulled
for name in pause busybox own-dev pulled; do
    tar -C "$name" -cf "archive/$name" .
    rm -r "$name"
done

cat >archive/manifest.json <<END
[$(image shell debian openssh), $(image own-dev debian openssh own-dev), $(image debian debian),
 $(image mpi debian openssh mpi), $(image busybox busybox), $(image pause pause)]
END
(cd archive && tar --exclude pulled -cf "$root/images.tar" -- *)
echo "[$(image pulled debian openssh pulled)]" >archive/manifest.json
tar -C archive -cf "$root/pulled.tar" manifest.json pulled.json debian openssh pulled
rm -r archive

mkdir -p containerd "$root/var/lib/containerd"
echo '{version: 0.1, http: {addr: "127.0.0.1:5000"}, storage: {filesystem: {rootdirectory: /registry}}}' \
    >"$root/registry.yaml"
# shellcheck disable=SC2016 # The inner shell expands them.
unshare --mount sh -c 'mount --bind containerd "$0/var/lib/containerd" && exec "$@"' "$root" \
    env -i PATH=/usr/sbin:/usr/bin unshare --net --pid --fork --root="$root" --mount-proc sh -ec '
        containerd &
        until [ -S /run/containerd/containerd.sock ]; do kill -0 $! && sleep 0.1 || exit; done
        containerd=$!
        ctr --namespace k8s.io images import /images.tar

        # Outside the namespace k8s.io, where the image would get a second name that keeps its layer on every node.
        ctr images import --no-unpack /pulled.tar
        ip link set lo up
        docker-registry serve /registry.yaml &
        until ss -Hlt sport = 5000 | grep -q .; do kill -0 $! && sleep 0.1 || exit; done
        ctr images push --plain-http 127.0.0.1:5000/pulled:1 lab.invalid/pulled:1
        for name in shell own-dev mpi debian busybox pause; do
            ctr --namespace k8s.io images push --plain-http 127.0.0.1:5000/$name:1 lab.invalid/$name:1
        done
        ctr images remove --sync lab.invalid/pulled:1
        kill $containerd && wait $containerd'
rm "$root"/{images.tar,pulled.tar,registry.yaml}
mv "$root/registry" registry
# The layers are unpacked now, and nothing reads their archives again.
find containerd/io.containerd.content.v1.content -type f -size +64k -delete
