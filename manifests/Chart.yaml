# This folder is also a Helm chart. Its templates read the files that the kustomize overlays use.
apiVersion: v2
name: shadowscale
description: A node autoscaler for Gardener's machine-controller-manager that asks the real kube-scheduler
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
