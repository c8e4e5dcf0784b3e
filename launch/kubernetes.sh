#!/usr/bin/env bash
# Usage: launch/kubernetes.sh [OPTIONS] [FLAGS]
#
# Starts the job in k8s/ on kubectl's current cluster, and follows rank 0's log to the end. Ctrl-C
# stops only the log. Starting a job that has ended again resumes its run folder.
#
#   --name NAME           Calls everything dist-ptb-NAME, so that experiments run side by side.
#   --namespace NAME      Default: kubectl's.
#   --image IMAGE         Default: dist-ptb:cpu, or dist-ptb:gpu with --gpus.
#   --workers N           Pods in all.
#   --gpus N              GPUs a worker.
#   --cpus N              Cores a worker, as request and limit: 4, 1.5 or 500m.
#   --memory SIZE         Memory a worker, as request and limit: 8Gi.
#   --data_claim NAME     Mounts this claim at /data in every worker, read-only.
#   --runtime_class NAME  For clusters that give a pod its GPUs only with one, such as nvidia.
#   --save_path URL       Keeps the run in s3:// or gs://, and makes no claim.
#   --secret NAME         Gives every worker this Secret's keys as variables, such as a store's credentials.
#
# Instead of starting it:
#   --print               Prints the manifests.
#   --follow              Follows a job that was started before.
#   --fetch FOLDER        Copies the run folder of a job that has ended to FOLDER.
#
# What is not given is as in k8s/. FLAGS replace those in k8s/flags.yaml: see `dist-ptb train --help`.
set -euo pipefail
lib=$(dirname "$(readlink -f "$0")")/lib
# shellcheck source=launch/lib/common.sh
source "$lib/common.sh"
# shellcheck source=launch/lib/manifests.sh
source "$lib/manifests.sh"
# shellcheck source=launch/lib/jobs.sh
source "$lib/jobs.sh"

name='' namespace='' image='' workers='' gpus='' cpus='' memory='' data_claim='' fetch='' print='' follow=''
runtime_class='' save_path='' secret=''
parse_options "name namespace image workers gpus cpus memory data_claim runtime_class save_path secret fetch" \
    "print follow" "$@"

# These patterns also keep each value plain text where it goes into a manifest.
expect --name "$name" '[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?' "up to 40 lower-case letters, digits and dashes"
expect --namespace "$namespace" '[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?' "a namespace's name"
expect --image "$image" '[A-Za-z0-9][A-Za-z0-9._/:@-]*' "an image's name"
expect --workers "$workers" '[1-9][0-9]{0,3}' "a number from 1 up"
expect --gpus "$gpus" '0|[1-9][0-9]?' "a number of GPUs"
expect --cpus "$cpus" '[1-9][0-9]*m?|[0-9]+\.[0-9]+' "a number such as 4, 1.5 or 500m"
expect --memory "$memory" '[1-9][0-9]*(\.[0-9]+)?[MGT]i?' "a size such as 8Gi"
for option in data_claim runtime_class secret; do
    expect "--$option" "${!option}" '[a-z0-9]([a-z0-9.-]*[a-z0-9])?' "a name of lower-case letters, digits and dashes"
done
# The value is not shown, in case it holds a password.
[[ -z $save_path || $save_path =~ ^(s3|gs)://[A-Za-z0-9][A-Za-z0-9._/=+-]*$ ]] ||
    refuse "the job sets --save_path itself, unless it is s3://BUCKET/PATH or gs://BUCKET/PATH."
for flag in "${flags[@]}"; do
    [[ ! $flag =~ ^--?(save_path|strategy)(=|$) ]] || refuse "the job sets ${flag%%=*} itself."
    # A flag file has one argument a line, and loses blanks at the ends of lines, and comments.
    [[ ! $flag =~ ^$|^[[:space:]#]|^//|[[:space:]]$|[[:cntrl:]] ]] ||
        refuse "a flag file cannot hold the argument $(printf %q "$flag")."
done
[[ $print$follow${fetch:+yes} != yesyes* ]] || refuse "choose one of --print, --follow and --fetch."
command -v kubectl >/dev/null || refuse "kubectl is not installed."

job=dist-ptb${name:+-$name}
kubectl=(kubectl ${namespace:+"--namespace=$namespace"})
if [[ $print ]]; then
    job_manifests
elif [[ $fetch ]]; then
    fetch_run "$fetch"
else
    [[ $follow ]] || start_job
    follow_job
fi
