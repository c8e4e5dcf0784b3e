#!/usr/bin/env bash
# Usage: launch/slurm.sh [OPTIONS] [FLAGS]
#
# Submits a job to Slurm. Near its time limit, on preemption or after losing a worker, the job saves,
# goes back into the queue, and resumes.
#
#   --nodes N          Default: 1. With a range, as in 2-4, each turn takes as many as are free.
#   --gpus N           GPUs a node.
#   --workers N        Processes a node. Default: 1, which uses all of the node's GPUs.
#   --cpus N           Cores a process. Default: two for each of its GPUs, or 1.
#   --memory SIZE      Memory a node: 32G.
#   --time LIMIT       For each turn in the queue, in any of sbatch's forms: 90, 4:00:00 or 2-0.
#   --partition NAME   Default: Slurm's, as for --account and --qos.
#   --name NAME        The job's name. Default: dist-ptb.
#   --print            Prints the batch script, and submits nothing.
#
# FLAGS go to the trainer: see `dist-ptb train --help`. The default --save_path is runs/slurm-JOB_ID.
# PYTHON overrides the clone's .venv. The nodes need it, this folder and the corpus at the same paths.
set -euo pipefail
# shellcheck source=launch/lib/common.sh
source "$(dirname "$(readlink -f "$0")")/lib/common.sh"

nodes=1 gpus='' workers=1 cpus='' memory='' time='' partition='' account='' qos='' name=dist-ptb print=''
parse_options "nodes gpus workers cpus memory time partition account qos name" "print" "$@"

# These patterns also keep each value plain text where it goes into the script.
count='[1-9][0-9]{0,3}' word='[A-Za-z0-9_][A-Za-z0-9_.,-]*'
expect --nodes "$nodes" "$count(-$count)?" "a number from 1 up, or a range such as 2-4"
expect --gpus "$gpus" "0|$count" "a number of GPUs"
expect --workers "$workers" "$count" "a number from 1 up"
expect --cpus "$cpus" "$count" "a number from 1 up"
expect --memory "$memory" '[0-9]+[KMGT]' "a size such as 32G"
expect --time "$time" '([0-9]+-)?[0-9]+(:[0-9]+){0,2}' "a time such as 90, 4:00:00 or 2-0"
for option in partition account qos name; do expect "--$option" "${!option}" "$word" "a plain name"; done
((${nodes%-*} <= ${nodes#*-})) || refuse "--nodes must give the smaller number first."
[[ ! $time =~ ^(0+:)?0*[1-4](:[0-9]+)?$ || $time =~ ^0*[1-4]:[0-9]+:[0-9]+$ ]] ||
    refuse "--time must be at least 5 minutes, since the job stops 2 minutes before it."
if ((gpus > 0)); then
    ((gpus % workers == 0)) || refuse "$workers workers cannot share $gpus GPUs equally."
    cpus=${cpus:-$((2 * gpus / workers))}
    flags=(--require_gpu "${flags[@]}")
fi
cpus=${cpus:-1}
find_python

directive() { [[ -z $2 ]] || echo "#SBATCH --$1=$2"; }

batch_script() {
    local quoted=''
    ((${#flags[@]} == 0)) || printf -v quoted ' %q' "${flags[@]}"
    echo '#!/usr/bin/env bash'
    directive job-name "$name"
    directive nodes "$nodes"
    ((gpus == 0)) || directive gres "gpu:$gpus"
    # One task a node, which srun divides. A count of tasks would tie a requeued job to its first count of nodes.
    directive cpus-per-task $((workers * cpus))
    directive mem "$memory"
    directive time "$time"
    directive partition "$partition"
    directive account "$account"
    directive qos "$qos"
    cat <<END
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=USR1@120

srun --wait=100 --ntasks-per-node=$workers --cpus-per-task=$cpus \\
    $(printf %q "$python") -m dist_ptb.train --save_path="runs/slurm-\$SLURM_JOB_ID"$quoted
code=\$?

# 138 follows the time limit's warning, 143 preemption, and 75 a lost worker. A cancelled job is no longer RUNNING.
[[ \$code =~ ^(75|138|143)\$ && \$(squeue --noheader --jobs="\$SLURM_JOB_ID" --format=%T) == RUNNING ]] || exit \$code
((\${SLURM_RESTART_COUNT:-0} < 100)) || exit \$code
scontrol requeue "\$SLURM_JOB_ID"
exit \$code
END
}

if [[ $print ]]; then
    batch_script
else
    command -v sbatch >/dev/null || refuse "sbatch is not installed. Run this on a login node, or add --print."
    batch_script | sbatch
fi
