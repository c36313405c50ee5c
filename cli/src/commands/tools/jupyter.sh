#!/bin/sh
# jupyter.sh PORT: what `berth jupyter` runs in the pod. The first line of its input is the token.
read -r JUPYTER_TOKEN
export JUPYTER_TOKEN
if ! command -v jupyter-lab >/dev/null; then
    echo "berth: the pod has no jupyter-lab. Install it with: berth ssh -- sudo pip install jupyterlab" >&2
    exit 127
fi
# Without a terminal, sshd sends no signal when the connection ends. It only closes the input.
exec 3<&0
{ cat <&3 && kill $$; } >/dev/null 2>&1 &
exec jupyter-lab --no-browser --ip=127.0.0.1 --port="$1" --ServerApp.port_retries=0 --log-level=WARN </dev/null >&2
