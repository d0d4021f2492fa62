# single-cluster:   one cluster holds the nodes, the provider's objects and shadowscale.
# gardener-control: the daemon, for the shoot's namespace in the seed.
# gardener-target:  its roles, for the shoot.
# management:       the daemon, for the namespace of a Cluster in Cluster API's management cluster.
# workload:         its account and roles, for that workload cluster.
setup: single-cluster
# In a single cluster: mcm or clusterapi.
provider: mcm
# One replica that publishes plans, with no right to write anything. Unset, it is false in a single cluster, and true
# with two clusters, where another autoscaler usually runs. To scale there, set it to false for both halves.
recommendOnly: null

image:
  repository: shadowscale
  tag: ""  # Default: the chart's appVersion.
  digest: ""
imagePullSecrets: []

# The namespace of the MachineDeployments, in a single cluster. With two clusters it is the release's.
machinesNamespace: default
# The Secret generic-token-kubeconfig-… in the shoot's namespace, for gardener-control.
genericKubeconfig: generic-token-kubeconfig

clusterApi:
  # What the names of its kinds begin with, in lower case: aws, azure, gcp, openstack, vsphere and so on.
  infrastructure: ""
  # Needed only if the namespace has pools of several Clusters.
  clusterName: ""
  # For setup=management: the Secret whose key `value` is a kubeconfig for the workload cluster.
  kubeconfigSecret: shadowscale-kubeconfig

# More flags of `shadowscale run`, such as --max-price-total=40.
args: []
env: []
# The keys of the ConfigMap kube-system/shadowscale. Leave it empty if the cluster's owner keeps that ConfigMap.
settings: {}

# Grants `patch` on pods, within an admission policy. It is left out on Kubernetes 1.29, which lacks those.
exactHandOver: true
# Grants what pools on demand need. Also mount a catalogue, and name it in `args`. Not under Gardener.
poolsOnDemand: false
# Installs the Reservation resource. An uninstall keeps it, with the Reservations.
reservations: true

# Where empty, these are as in base/daemon/deployment.yaml.
replicas: null
priorityClassName: ""
resources: {}
nodeSelector: {}
tolerations: []
affinity: {}  # It is merged into the rule that keeps the replicas on different nodes.
podLabels: {}
podAnnotations: {}
# Keeps the decision log and the history in a claim for each replica, and so makes the daemon a StatefulSet. Unset, it is
# on where a default StorageClass exists, unless the daemon scales the cluster that it runs in.
persistence:
  enabled: null
  size: 1Gi
  storageClassName: ""
# In its place, one volume source for a single replica, such as {persistentVolumeClaim: {claimName: shadowscale}}.
stateVolume: {}
extraVolumes: []
extraVolumeMounts: []

# The daemon's port asks for no credentials, and gives other hosts the metrics and probes. Only these peers may reach it.
networkPolicy:
  enabled: true
  from:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app.kubernetes.io/name: prometheus}

# Both need the Prometheus operator. The labels are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
alerts:
  enabled: false
  labels: {}
