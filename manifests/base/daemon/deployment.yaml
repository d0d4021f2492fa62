apiVersion: apps/v1
kind: Deployment
metadata:
  name: shadowscale
  namespace: kube-system
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # A third pod would need a third node.
  selector:
    matchLabels:
      app.kubernetes.io/name: shadowscale
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shadowscale
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: state,tmp
    spec:
      serviceAccountName: shadowscale
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      # If one node took both replicas with it, nothing would be left to buy a machine for them.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: shadowscale
      containers:
        - name: shadowscale
          image: shadowscale:0.2.0
          args:
            - run
            - --address=:8085  # Other hosts get only the metrics and the probes.
            - --state-dir=/var/lib/shadowscale
          ports:
            - name: metrics
              containerPort: 8085
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 15
            timeoutSeconds: 10
            failureThreshold: 6
          # For about 100 nodes, schedulers included; docs/install.md says how to size it. There is no limit, because
          # memory peaks in a large scale-up, which is the worst moment to be killed.
          resources:
            requests: {cpu: 50m, memory: 300Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/shadowscale}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          emptyDir: {sizeLimit: 64Mi}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shadowscale
  namespace: kube-system
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: shadowscale
---
apiVersion: v1
kind: Service
metadata:
  name: shadowscale
  namespace: kube-system
  labels:
    app.kubernetes.io/name: shadowscale
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: shadowscale
  ports:
    - {name: metrics, port: 8085, targetPort: metrics}
