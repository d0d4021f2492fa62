#!/bin/sh
# Builds the image without Docker, and runs Gardener's command line inside it against the sandbox.
# Needs root, Debian's buildah and debootstrap, and about five minutes. Arguments go to `buildah build`.
set -eu
cd "$(dirname "$0")/.."
scripts/setup '[dev]'
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
printf '[storage]\ndriver = "vfs"\ngraphroot = "%s/images"\nrunroot = "%s/run"\n' "$work" "$work" >"$work/storage.conf"
export BUILDAH_ISOLATION=chroot CONTAINERS_STORAGE_CONF="$work/storage.conf"

as_image() {
    container="$(buildah from scratch)"
    buildah copy --quiet "$container" "$1" "$2"
    buildah config --env SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt "$container"
    buildah commit --quiet --rm "$container" "$3" >/dev/null
}

# No registry is needed. The base is made here, unless ROOTFS names one, and trusts what this machine trusts.
rootfs="${ROOTFS:-$work/rootfs}"
[ -d "$rootfs" ] || debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$rootfs"
cp /etc/ssl/certs/ca-certificates.crt "$rootfs/etc/ssl/certs/"
as_image "$rootfs" / localhost/base
# This stands for an official image, which has the program in the same place.
newest="$(.venv/bin/python -c 'from autoscaler.toolchain.binaries import locate; print(locate("kube-scheduler").path)')"
as_image "$newest" /usr/local/bin/kube-scheduler localhost/kube-scheduler

buildah build --tag localhost/shadowscale --build-arg BASE=localhost/base \
    --build-arg SCHEDULER_1=localhost/kube-scheduler --build-arg MINORS=1.29 "$@" .
.venv/bin/python -m tests.install.in_image localhost/shadowscale
