#!/usr/bin/env bash
# Usage: launch/gpu.sh [--gpus 0,2] [--hosts HOST:GPUS,...] [FLAGS]
#
# Trains on all of this host's GPUs, in one process.
#
#   --gpus LIST    Only these on each host, as `nvidia-smi -L` numbers them. Default: CUDA_VISIBLE_DEVICES, or all.
#   --hosts LIST   Several hosts through horovodrun, with one process a GPU. Each needs SSH without a
#                  password, and the environment, this folder and the corpus at the same paths.
#
# FLAGS go to the trainer: see `dist-ptb train --help`. PYTHON overrides the clone's .venv.
set -euo pipefail
# shellcheck source=launch/lib/common.sh
source "$(dirname "$(readlink -f "$0")")/lib/common.sh"

gpus='' hosts=''
parse_options "gpus hosts" "" "$@"
number='(0|[1-9][0-9]{0,3})' host='[A-Za-z0-9][A-Za-z0-9._-]*:[1-9][0-9]{0,3}'
expect --gpus "$gpus" "$number(,$number)*" "a list such as 0,2"
expect --hosts "$hosts" "$host(,$host)*" "a list such as one:4,two:4"
[[ -z $(tr , '\n' <<<"$gpus" | sort | uniq -d) ]] || refuse "--gpus names a GPU twice."
# CUDA's own order is fastest first, which need not be nvidia-smi's.
[[ -z $gpus ]] || export CUDA_VISIBLE_DEVICES=$gpus CUDA_DEVICE_ORDER=PCI_BUS_ID

if [[ $hosts ]]; then
    workers=0
    for host in ${hosts//,/ }; do ((workers += ${host#*:})); done
    # horovodrun passes every variable to other hosts except this one.
    [[ -z ${CUDA_VISIBLE_DEVICES-} ]] || each_worker=(env "CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES")
    train_on "$hosts" "$workers" --require_gpu "${flags[@]}"
fi

count=$(nvidia-smi -L 2>/dev/null | grep -c '^GPU ' || true)
for gpu in ${gpus//,/ }; do
    ((count == 0 || gpu < count)) || refuse "there is no GPU $gpu: this host has 0 to $((count - 1))."
done
if ((count > 0)) && [[ ${CUDA_VISIBLE_DEVICES+set} ]]; then
    IFS=, read -ra visible <<<"${CUDA_VISIBLE_DEVICES%%-1*}"
    count=${#visible[@]}
fi
((count > 0)) || refuse "no NVIDIA GPU is visible here. To train on the CPU, run: launch/cpu.sh 2"
# Asking for them by number makes a TensorFlow without CUDA fail, and not fall back to the CPU.
train --num_gpus="$count" "${flags[@]}"
