#!/usr/bin/env bash
# Usage: build_image.sh CACHE OUT
# Builds the Dockerfile with no Docker engine and no registry, on a Debian base made here, and writes
# OUT/trainer.tar and OUT/pause.tar. CACHE keeps the base and the layers for the next time.
set -euo pipefail
cache=$1 out=$2
repository=$(dirname "$(readlink -f "$0")")/../..

export BUILDAH_ISOLATION=chroot
buildah() { command buildah --root "$cache/layers" --runroot "$out/buildah" --storage-driver overlay "$@"; }

if ! buildah inspect --type image localhost/pause &>/dev/null; then
    debootstrap --variant=minbase bookworm "$out/base" >/dev/null
    micromamba create --quiet --yes --prefix "$out/python" --channel conda-forge "python=$(<"$repository/.python-version")"
    rm -r "$out"/base/var/cache/apt/archives/*.deb "$out"/base/dev/*
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$out/base" /
    buildah add --quiet "$container" "$out/python" /opt/python
    # pip in the build trusts whom this host trusts, as it must behind a proxy.
    buildah add --quiet "$container" /etc/ssl/certs/ca-certificates.crt /etc/host-certificates.crt
    buildah config --env PIP_CERT=/etc/host-certificates.crt --env PATH=/opt/python/bin:/usr/sbin:/usr/bin "$container"
    buildah commit --quiet "$container" localhost/base
    buildah config --entrypoint '["sleep", "infinity"]' "$container"
    buildah commit --quiet --rm "$container" localhost/pause
fi

buildah build --layers --pull-never --build-arg BASE=localhost/base --tag localhost/trainer "$repository"
buildah push --quiet localhost/trainer "docker-archive:$out/trainer.tar:dist-ptb:cpu"
buildah push --quiet localhost/pause "docker-archive:$out/pause.tar:localhost/pause:latest"
