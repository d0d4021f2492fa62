apiVersion: apps/v1
kind: Deployment
metadata:
  name: shadowscale
  namespace: kube-system
spec:
  template:
    metadata:
      labels:
        networking.gardener.cloud/to-dns: allowed
        networking.gardener.cloud/to-runtime-apiserver: allowed
        networking.resources.gardener.cloud/to-kube-apiserver-tcp-443: allowed
    spec:
      priorityClassName: gardener-system-300
      containers:
        - name: shadowscale
          volumeMounts:
            - name: kubeconfig
              mountPath: /var/run/secrets/gardener.cloud/shoot/generic-kubeconfig
              readOnly: true
      volumes:
        - name: kubeconfig
          projected:
            sources:
              - secret:
                  name: generic-token-kubeconfig  # Add the suffix that this Secret has in the shoot's namespace.
                  items: [{key: kubeconfig, path: kubeconfig}]
              - secret:
                  name: shoot-access-shadowscale
                  items: [{key: token, path: token}]
