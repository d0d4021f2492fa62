# One real node runs the control plane and shadowscale. The other nodes are simulated, and send no heartbeats.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
    kubeadmConfigPatches:
      - |
        kind: ClusterConfiguration
        apiServer:
          extraArgs:
            disable-admission-plugins: TaintNodesByCondition
        controllerManager:
          extraArgs:
            controllers: "*,bootstrapsigner,tokencleaner,-nodelifecycle"
