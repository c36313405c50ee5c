#!/bin/sh
# helper.sh SCRIPT: the first process of a job's helper container.

if ! python3 -c 'import sys, tarfile; sys.exit(sys.version_info < (3, 9))'; then
    printf '%s' "it moves a job's files, and lacks Python 3.9 or later. Set jobs.helper_image." >/dev/termination-log
    # 78 tells berth that no other host would do better.
    exit 78
fi
exec python3 -B "/opt/berth/setup/$1"
