# This folder is also a Helm chart. Its templates read the files that the kustomize overlays use.
apiVersion: v2
name: shadowscale
description: A node autoscaler for Gardener's machine-controller-manager that asks the real kube-scheduler
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
