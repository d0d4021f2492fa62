#!/bin/sh
# Builds the image, installs it in a throw-away kind cluster, and runs the end-to-end check on simulated machines.
# Needs Docker, kind, kubectl, and this project installed with its dev extra.
set -eu
cd "$(dirname "$0")/../.."
name="shadowscale-$$"
KUBECONFIG="$(mktemp)"
export KUBECONFIG
trap 'kind delete cluster --name "$name"; rm -f "$KUBECONFIG"' EXIT

docker build --tag shadowscale:0.2.0 .
kind create cluster --name "$name" --config manifests/kind/cluster.yaml --wait 2m
kind load docker-image --name "$name" shadowscale:0.2.0
kubectl taint nodes --all --overwrite node-role.kubernetes.io/control-plane:NoSchedule
kubectl delete storageclass standard  # The stand-in brings its own.
kubectl apply --kustomize manifests/kind
python -m tests.install.on_kind "$KUBECONFIG"
