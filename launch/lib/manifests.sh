# shellcheck shell=bash disable=SC2154  # The variables are kubernetes.sh's options.
# Makes manifests from the files in k8s/ and the options of kubernetes.sh.

# Prints a file of k8s/ with this job's name. Images and the application's label keep theirs.
renamed() { sed -E "/image:|kubernetes.io\/name:/!s/dist-ptb/$job/g" "$repository/k8s/$1"; }

# Usage: patch_jobs NAME_PATTERN SPEC
patch_jobs() {
    echo "- target: {kind: Job, name: '$1'}"
    echo "  patch: '{apiVersion: batch/v1, kind: Job, metadata: {name: each}, spec: {$2}}'"
}

# Usage: patch_trainer CONTAINER_FIELDS [POD_FIELDS]
patch_trainer() { patch_jobs '.*' "template: {spec: {containers: [{name: trainer, $1}], ${2-}}}"; }

reserve() { patch_trainer "resources: {requests: {$1: \"$2\"}, limits: {$1: \"$2\"}}"; }

# shellcheck disable=SC2016  # $patch is Kustomize's.
keep_run_in_store() {
    local argument=/spec/template/spec/containers/0/args/3
    echo "- target: {kind: Job}"
    echo "  patch: |"
    echo "    - {op: test, path: $argument, value: --save_path=/volume/run}"
    echo "    - {op: replace, path: $argument, value: \"--save_path=$save_path\"}"
    patch_jobs "$job-chief" 'template: {spec: {volumes: [{name: volume, $patch: delete}],
        containers: [{name: trainer, volumeMounts: [{mountPath: /volume, $patch: delete}]}]}}'
    echo "- target: {kind: PersistentVolumeClaim}"
    echo '  patch: "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: each}, $patch: delete}"'
}

kustomization() {
    if ((gpus > 0)); then echo "resources: [../gpu]"; else printf '%s\n' resources: "${@/#/- }"; fi
    [[ -z $namespace ]] || echo "namespace: \"$namespace\""
    # From a file, so that nothing in a flag is read as YAML.
    ((${#flags[@]} == 0)) || echo "configMapGenerator: [{name: $job, behavior: replace, files: [flags]}]"
    echo "patches:"
    if [[ $workers ]]; then
        patch_trainer "env: [{name: WORKERS, value: \"$workers\"}]"
        patch_jobs "$job-worker" "completions: $((workers - 1)), parallelism: $((workers - 1))"
    fi
    [[ -z $image ]] || patch_trainer "image: \"$image\""
    [[ -z $cpus ]] || reserve cpu "$cpus"
    [[ -z $memory ]] || reserve memory "$memory"
    ((gpus == 0)) || reserve nvidia.com/gpu "$gpus"
    [[ -z $runtime_class ]] || patch_jobs '.*' "template: {spec: {runtimeClassName: \"$runtime_class\"}}"
    [[ -z $secret ]] || patch_trainer "envFrom: [{secretRef: {name: \"$secret\"}}]"
    [[ -z $save_path ]] || keep_run_in_store
    [[ -z $data_claim ]] || patch_trainer "volumeMounts: [{name: data, mountPath: /data, readOnly: true}]" \
        "volumes: [{name: data, persistentVolumeClaim: {claimName: \"$data_claim\", readOnly: true}}]"
}

job_manifests() (
    cd "$repository/k8s" || exit
    files=(*.yaml)
    folder=$(mktemp -d)
    trap 'rm -r "$folder"' EXIT
    mkdir -p "$folder"/{gpu,job}
    for file in "${files[@]}" gpu/kustomization.yaml; do renamed "$file" >"$folder/$file"; done
    printf '%s\n' "${flags[@]}" >"$folder/job/flags"
    kustomization "${files[@]/#/../}" >"$folder/job/kustomization.yaml"
    kubectl kustomize --load-restrictor LoadRestrictionsNone "$folder/job"
)

# Usage: fetch_manifest IMAGE
fetch_manifest() { renamed fetch/pod.yaml | sed "${1:+s|image: .*|image: \"$1\"|}"; }
