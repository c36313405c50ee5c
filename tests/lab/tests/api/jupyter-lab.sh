#!/bin/sh
# Stands in for JupyterLab: it serves its token on the address that its flags name.
for flag; do
    case $flag in
    --ip=*) address=${flag#*=} ;;
    --port=*) port=${flag#*=} ;;
    esac
done
mkdir -p served
printf %s "${JUPYTER_TOKEN:?}" >served/lab
exec python3 -m http.server --directory served --bind "${address:?}" "${port:?}"
