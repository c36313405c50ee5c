#!/bin/sh
# trainer.sh NAME
# Stands for a program that saves on SIGTERM. It takes until the file `proceed` exists, and needs its output throughout.

# shellcheck disable=SC2329 # The trap calls it.
save() {
    touch "$name.saving"
    until [ -e proceed ]; do sleep 0.1; done
    echo saved && touch "$name.saved"
}

name=$1
case $name in
background) trap 'save & exit' TERM ;;
*) trap 'save; exit' TERM ;;
esac
# The trap runs only if this command gets SIGTERM too.
sh -c 'touch "$0.started"; exec sleep 1000' "$name"
