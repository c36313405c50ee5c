#!/bin/sh
# Makes the account `dev`. It edits the files itself, because images differ in their tools for this.
set -eu
setup=/opt/berth/setup
state=/opt/berth/state

field() {
    grep "^$1:" "$2" 2>/dev/null | head -n 1 | cut -d: -f"$3"
}

# replace FILE NAME LINE
replace() {
    others=$(grep -v "^$2:" "$1" 2>/dev/null) || true
    printf '%s\n' ${others:+"$others"} "$3" >"$1"
}

# One id in every image, so that files keep their owner from one image to the next.
uid=$(field dev /etc/passwd 3)
gid=$(field dev /etc/passwd 4)
if [ -z "$uid" ]; then
    uid=1081
    gid=$(field dev /etc/group 3)
    [ -n "$gid" ] || { gid=1081 && replace /etc/group dev "dev:x:$gid:"; }
fi
# A disk keeps the id that it was first used with, even where this image's dev has another.
# shellcheck disable=SC2046 # The fields are meant to be split.
set -- $(ls -nd /home/dev)
[ "$3" = 0 ] || { uid=$3 && gid=$4; }

shell=$(field dev /etc/passwd 7)
case $shell in
*sh) [ -x "$shell" ] || shell= ;;
*) shell= ;;
esac
printf '%s' "${shell:-$(command -v bash || echo /bin/sh)}" >"$state/shell"

# "*" matches no password, but unlike "!" does not lock the account against keys.
replace /etc/passwd dev "dev:x:$uid:$gid::/home/dev:$setup/login.sh"
replace /etc/shadow dev 'dev:*:20000::::::'
[ -n "$(field root /etc/passwd 3)" ] || replace /etc/passwd root 'root:*:0:0::/root:/bin/sh'
[ -n "$(field sshd /etc/passwd 3)" ] || replace /etc/passwd sshd 'sshd:*:1082:65534::/run/sshd:/bin/false'

may_sudo='dev ALL=(ALL) NOPASSWD: ALL'
if command -v sudo >/dev/null; then
    echo "$may_sudo" >>/etc/sudoers
else
    # Installing sudo would need a network, and slow every start. If the user does, it replaces the stand-in.
    mkdir -p /usr/bin /usr/libexec /etc/sudoers.d
    echo "$may_sudo" >/etc/sudoers.d/berth
    chmod 440 /etc/sudoers.d/berth
    cp "$setup/sudo.sh" /usr/bin/sudo
    # BusyBox has a setpriv that cannot change the user.
    if setpriv --reuid 0 true 2>/dev/null; then
        cp "$(command -v setpriv)" /usr/libexec/berth-setpriv
        chown "0:$gid" /usr/libexec/berth-setpriv
        chmod 4750 /usr/libexec/berth-setpriv
    fi
fi

# Only a new home is filled. An old one may be large, and all in it is the user's.
contents=$(ls -A /home/dev)
if [ -d /etc/skel ] && [ "${contents#lost+found}" = "" ]; then
    # The files get their owner on the way, so that no change of owner ever walks a volume.
    rm -rf "$state/skel"
    cp -R /etc/skel/. "$state/skel"
    chown -hR "$uid:$gid" "$state/skel"
    cp -pPR "$state/skel/." /home/dev
fi
chown "$uid:$gid" /home/dev
chmod 750 /home/dev
# Some file systems refuse, and settle who may write by rules of their own.
{ cat "$setup/own_folders" && echo /workspace; } | while IFS= read -r folder; do
    { mkdir -p "$folder" && chown "$uid:$gid" "$folder"; } || true
done
if [ -s "$setup/hostfile" ] && [ ! -e /home/dev/hostfile ] && [ ! -L /home/dev/hostfile ]; then
    ln -s "$setup/hostfile" /home/dev/hostfile
fi

# ssh takes a private key only from a file that is its user's alone.
rm -f "$state/peer_key"
cp "$setup/peer_key" "$state/peer_key"
chown "$uid:$gid" "$state/peer_key"

mkdir -p /usr/bin "$state/requests"
chown "$uid:$gid" "$state/requests"
ln -sf "$setup/release.sh" /usr/bin/berth-release
ln -sf "$setup/time-left.sh" /usr/bin/berth-time-left

# /etc/profile resets PATH in a login shell. This runs after it, and before the image's own additions.
mkdir -p /etc/profile.d
cat >/etc/profile.d/00-berth.sh <<'END'
[ "$USER" != dev ] || PATH=$(cat /opt/berth/state/path)
END
