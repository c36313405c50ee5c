#!/bin/sh
# Jobs link their results to scratch space, such as /tmp, which only this container sees. So each such link at or
# under a results path is replaced by a copy of its target. Errors go to standard error, and keep the pod.
setup=/opt/berth/setup
read -r folder <"$setup/job_folder"

is_seen_by_helpers() {
    while IFS= read -r volume; do
        case $1/ in "$volume"/*) return 0 ;; esac
    done <"$setup/job_volumes"
    return 1
}

# replace LINK PLACE COPYING: LINK is where the job made it, PLACE where it now lies in the folder, and COPYING has
# the targets of the links that led here.
replace() (
    [ -e "$1" ] || exit 0
    target=$(readlink -f "$1")
    case $3 in *"|$target|"*) exit 0 ;; esac
    if is_seen_by_helpers "$target"; then
        search_own "$target" "$3|$target|"
        exit
    fi
    case $target in / | /home | /dev | /dev/* | /proc | /proc/* | /sys | /sys/* | /opt | /opt/berth*) exit 0 ;; esac
    if ! { cp -pPR "$target" "$2.berth-copy" && rm "$2" && mv "$2.berth-copy" "$2"; }; then
        rm -rf "$2.berth-copy"
        exit
    fi
    [ ! -d "$target" ] || search "$target" "$2" "$3|$target|"
)

# search FOLDER PLACE COPYING
search() (
    for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        if [ -L "$entry" ]; then
            replace "$entry" "$2/${entry##*/}" "$3"
        elif [ -d "$entry" ]; then
            search "$entry" "$2/${entry##*/}" "$3"
        fi
    done
)

# search_own FOLDER COPYING: a shared volume is not the job's to change, and a folder above the job's is no result.
search_own() {
    case $folder/ in "$1"/?*) return ;; esac
    case $1/ in /home/dev/* | /dev/shm/*) [ ! -d "$1" ] || search "$1" "$1" "$2" ;; esac
}

# follow PATH
follow() {
    place=$folder
    rest=$1/
    while [ -n "$rest" ]; do
        place=$place/${rest%%/*}
        rest=${rest#*/}
        [ ! -L "$place" ] || replace "$place" "$place" ""
    done
    target=$(readlink -f "$place")
    search_own "$target" "|$target|"
}

cd "$folder" 2>/dev/null || exit 0
IFS=
while read -r path; do
    case $path in
    *[*?]*)
        for match in $path; do
            # In some shells, .* matches . and .. too.
            case /${match#./}/ in */./* | */../*) ;; *) follow "$match" ;; esac
        done
        ;;
    *) follow "$path" ;;
    esac
done <"$setup/job_results"
