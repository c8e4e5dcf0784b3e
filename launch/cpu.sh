#!/usr/bin/env bash
# Usage: launch/cpu.sh WORKERS [FLAGS]
#
# Trains with WORKERS processes on this host's CPU. They share its cores out between them.
# FLAGS go to the trainer: see `dist-ptb train --help`. PYTHON overrides the clone's .venv.
set -euo pipefail
# shellcheck source=launch/lib/common.sh
source "$(dirname "$(readlink -f "$0")")/lib/common.sh"

parse_options "" "" "$@"
workers=${flags[0]-}
[[ $workers ]] || refuse "give the number of workers, as in: launch/cpu.sh 2"
expect WORKERS "$workers" '[1-9][0-9]{0,3}' "a number from 1 up"

export CUDA_VISIBLE_DEVICES=
if ((workers == 1)); then
    train "${flags[@]:1}"
else
    train_on "localhost:$workers" "$workers" "${flags[@]:1}"
fi
