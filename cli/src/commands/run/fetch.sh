#!/bin/sh
# fetch.sh MARKER [PATH...]
# Runs on a node. Prints tar archives of the files that have changed since MARKER: those under the paths, or else all.

marker=$1
shift
# By change time, which `cp -p` and `tar -x` cannot set back. busybox has only -newer.
newer=-cnewer
find . -prune -cnewer . >/dev/null 2>&1 || newer=-newer

# A path that is itself a symbolic link is followed. The links under it are not.
pack() {
    find -H "$1" -name __pycache__ -prune -o -type f "$newer" "$marker" -exec tar -chf - {} +
}

# Jobs link their results to scratch space. A link that stays under the path leads only to files that are packed already.
pack_linked() {
    top=$(readlink -f "$1")
    find -H "$1" -type l | {
        failed=0
        while IFS= read -r link; do
            [ -e "$link" ] || continue
            case $(readlink -f "$link")/ in
            "$top"/*) ;;
            *) pack "$link" || failed=1 ;;
            esac
        done
        [ "$failed" = 0 ]
    }
}

# Links are followed only on request, since one may lead to a data set or to other people's files.
if [ $# = 0 ]; then
    pack .
    exit
fi
status=0
for path; do
    [ -e "$path" ] || continue
    pack "$path" || status=1
    pack_linked "$path" || status=1
done
exit "$status"
