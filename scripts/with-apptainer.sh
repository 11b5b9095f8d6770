#!/bin/sh
# usage: with-apptainer.sh COMMAND...
# Runs it with conda-forge's Apptainer on PATH. That goes outside the checkout, where other accounts' jobs can run it.
set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
chmod 755 "$folder"
micromamba create --yes --quiet --override-channels --channel conda-forge --prefix "$folder/env" apptainer >/dev/null
PATH="$PATH:$folder/env/bin" "$@"
