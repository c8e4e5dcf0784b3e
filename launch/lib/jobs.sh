# shellcheck shell=bash disable=SC2154  # The variables are kubernetes.sh's options.
# Starts, follows and fetches the job that kubernetes.sh names.

# Usage: list KIND JSONPATH [OPTIONS]. Prints a line for each of the job's objects, oldest first.
list() {
    "${kubectl[@]}" get "$1" --selector "app.kubernetes.io/instance=$job" "${@:3}" \
        --sort-by .metadata.creationTimestamp --output "jsonpath={range .items[*]}$2{\"\\n\"}{end}"
}

job_state() {
    local jobs
    jobs=$(list jobs '{.metadata.name} {.status.conditions[?(@.status=="True")].type}') || exit 1
    if [[ -z $jobs ]]; then
        echo absent
    elif grep -q -- '-chief .*Complete' <<<"$jobs"; then
        echo complete
    elif grep -q Fail <<<"$jobs"; then
        echo failed
    else
        echo running
    fi
}

# Prints the URL of the job's run, unless that is on its claim.
stored_at() { list jobs '{..args[*]}' | sed -nE '1s|.*--save_path=([a-z0-9]+://[^ ]*).*|\1|p'; }

start_job() {
    local manifests state
    manifests=$(job_manifests)
    state=$(job_state)
    [[ $state != running ]] || refuse "$job is running: add --follow to watch it, or choose another --name."
    # A Job can be neither changed nor run twice. The claim stays, so the new one resumes.
    "${kubectl[@]}" delete jobs --selector "app.kubernetes.io/instance=$job" --cascade=foreground \
        --ignore-not-found --output name >/dev/null
    "${kubectl[@]}" apply --filename - <<<"$manifests" >&2
}

# Says why pods are not starting, such as a lack of room or a missing image.
obstacles() {
    list pods '{.metadata.name}: {.status.conditions[?(@.reason=="Unschedulable")].message}{..waiting.message}' \
        --field-selector status.phase=Pending | sed '/: $/d'
    # Kubernetes replaces a pod only once it is known to have ended, which a dead node never reports.
    list pods '{.metadata.name} {.spec.nodeName} {.status.conditions[?(@.type=="DisruptionTarget")].reason}' |
        awk '$3 == "DeletionByTaintManager" { print $1 ": its node is out of reach. If it is really down, run: " \
            "kubectl taint node " $2 " node.kubernetes.io/out-of-service=nodeshutdown:NoExecute" }'
}

# Ends with the last words of the last pod to fail of itself, and with 2 if they are of a user's mistake.
report_failure() {
    local pod code reason words
    read -r pod code reason < <(
        list pods '{.metadata.name} {..state.terminated.exitCode} {..state.terminated.reason}' |
            awk 'NF == 3 && $2 !~ /^(0|75|143)$/' | tail -n 1
    ) || { echo "$job failed: see 'kubectl describe job $job-chief $job-worker'." >&2 && exit 1; }
    words=$("${kubectl[@]}" get pod "$pod" --output 'jsonpath={..state.terminated.message}')
    echo "$pod failed ($reason, exit code $code): ${words##*$'\n'}" >&2
    exit $((code == 2 ? 2 : 1))
}

# Shows the log of each pod that rank 0 has, one after another, until the job ends.
follow_job() {
    local state pod phase followed='' obstacles said=''
    # The log runs in the background, since the other pods can fail while rank 0 says nothing.
    trap 'jobs -rp | xargs -r kill' EXIT
    while true; do
        state=$(job_state)
        [[ $state != absent ]] || refuse "there is no job $job."
        [[ $state != complete ]] || wait
        read -r pod phase <<<"$(list pods '{.metadata.name} {.status.phase}' | grep "^$job-chief-0-[^-]* " | tail -n 1)"
        if [[ -z $(jobs -rp) && $pod && $phase != Pending ]]; then
            if [[ $pod != "$followed" ]]; then
                echo "Following $pod" >&2
                "${kubectl[@]}" logs --follow "$pod" &
            elif [[ $phase == Running ]]; then # The connection was dropped.
                "${kubectl[@]}" logs --follow --tail=0 "$pod" &
            fi
            followed=$pod
        fi
        [[ $state != complete ]] || break
        sleep 2
        [[ $state != failed ]] || report_failure
        obstacles=$(obstacles)
        [[ -z $obstacles || $obstacles == "$said" ]] || echo "$obstacles" >&2
        said=$obstacles
    done
    wait
    # Workers that came after rank 0 found the run finished cannot see its folder, and would wait in vain.
    "${kubectl[@]}" wait --for=condition=Complete --timeout=60s "job/$job-worker" >/dev/null 2>&1 ||
        "${kubectl[@]}" delete "job/$job-worker" --ignore-not-found >/dev/null
    if [[ $(stored_at) ]]; then
        echo "Done. The run is in $(stored_at)" >&2
        return
    fi
    echo "Done. To copy the run folder here: $0${name:+ --name $name}${namespace:+ --namespace $namespace} --fetch FOLDER" >&2
}

# Usage: fetch_run FOLDER. The job's pods have ended, so a small one is started to read the claim.
fetch_run() {
    local folder=$1 claim state
    [[ ! -e $folder || -d $folder && -z $(ls -A "$folder") ]] || refuse "$folder exists: name a new folder."
    [[ -z $(stored_at) ]] || refuse "the run is in $(stored_at), which every dist-ptb command takes as it is."
    claim=$(list persistentvolumeclaims '{.metadata.name}')
    [[ $claim ]] || refuse "there is no job $job."
    state=$(job_state)
    [[ $state != running ]] || refuse "$job is still running."
    [[ $image ]] || image=$(list jobs '{..image}' | tail -n 1)

    trap '"${kubectl[@]}" delete pod "$job-fetch" --ignore-not-found >/dev/null' EXIT
    fetch_manifest "$image" | "${kubectl[@]}" apply --filename - >/dev/null
    "${kubectl[@]}" wait --for=condition=Ready --timeout=10m "pod/$job-fetch" >/dev/null
    [[ $("${kubectl[@]}" exec "$job-fetch" -- find /volume -maxdepth 2 -name config.json 2>/dev/null) ]] ||
        refuse "$job ended before it made a run folder."
    mkdir -p -- "$folder"
    "${kubectl[@]}" exec "$job-fetch" -- tar -c -C /volume/run . | tar -x --no-same-owner -f - -C "$folder"
}
