#!/usr/bin/env bash
# Usage: node.sh STATE COMMAND...
# Starts a one-node Kubernetes cluster with the images in STATE, and runs COMMAND against it. This is
# process 1 of the namespaces that `run` makes, so the kernel ends the whole cluster when it exits.
set -euo pipefail
[[ $$ == 1 ]] || { echo "node.sh changes mounts and links: start it through tests/cluster/run." >&2; exit 2; }
state=$1
shift
config=$(dirname "$(readlink -f "$0")")/config
cluster=/run/cluster
address=10.88.0.1

isolate() {
    hostname node
    ip link set lo up
    # Left to itself, a bridge changes its MAC address as pods come and go, and the others lose DNS for a while.
    ip link add cni0 address 02:00:0a:58:00:01 type bridge
    ip address add $address/24 dev cni0
    ip link set cni0 up

    mount -t tmpfs tmpfs /run
    mkdir -p "$state"/{lib,log,libexec} $cluster
    # Folders that the daemons write to whatever they are told.
    mount --bind "$state/lib" /var/lib
    mount --bind "$state/log" /var/log
    mount --bind "$state/libexec" /usr/libexec
    cp "$config"/* $cluster

    # Mounted afresh, each hierarchy has the cluster's own cgroup as its root.
    local hierarchies folder options
    hierarchies=$(findmnt --raw --noheadings --types cgroup --output TARGET,FS-OPTIONS)
    mount -t sysfs sysfs /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r folder options; do
        mount --mkdir -t cgroup -o "$options" cgroup "$folder"
    done <<<"$hierarchies"

    # The kubelet insists on these machine-wide values. It is shown copies, and the host keeps its own.
    local setting
    for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
        echo "${setting#*=}" >"$cluster/${setting//\//.}"
        mount --bind "$cluster/${setting//\//.}" "/proc/sys/${setting%=*}"
    done
}

start() { "$@" &>"/var/log/$1.log" & }

await() {
    local deadline=$((SECONDS + 300))
    until "$@" &>$cluster/last-try; do
        if ((SECONDS > deadline)); then
            echo "The cluster did not start: $*" >&2
            tail -n 15 $cluster/last-try /var/log/*.log >&2
            exit 1
        fi
        sleep 1
    done
}

start_control_plane() {
    local token
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >$cluster/tokens.csv
    openssl genrsa -out $cluster/accounts.key 2048
    start etcd --data-dir $cluster/etcd
    start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=$cluster \
        --bind-address=127.0.0.1 --advertise-address=$address --endpoint-reconciler-type=none \
        --service-cluster-ip-range=10.96.0.0/24 --token-auth-file=$cluster/tokens.csv \
        --authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP \
        --service-account-issuer=https://127.0.0.1:6443 --service-account-key-file=$cluster/accounts.key \
        --service-account-signing-key-file=$cluster/accounts.key

    {
        kubectl config set-cluster test --server=https://127.0.0.1:6443 \
            --certificate-authority=$cluster/apiserver.crt
        kubectl config set-credentials admin --token="$token"
        kubectl config set-context test --cluster=test --user=admin
        kubectl config use-context test
    } >/dev/null
    await kubectl get --raw /readyz
    start kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
    start kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
    start coredns -conf $cluster/Corefile
}

start_node() {
    start containerd --config $cluster/containerd.toml
    await ctr version
    local image
    for image in "$state"/*.tar; do
        ctr --namespace k8s.io images import "$image" >/dev/null
    done
    start kubelet --kubeconfig="$KUBECONFIG" --config=$cluster/kubelet.yaml --node-ip=$address
    await kubectl wait --for=condition=Ready node/node
}

export KUBECONFIG=$cluster/kubeconfig KUBECACHEDIR=$cluster/kubectl
isolate
start_control_plane
start_node
"$@"
