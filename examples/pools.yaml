# Three made-up pools, with only the fields that shadowscale reads.
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata: {name: general}
nodeTemplate:
  instanceType: c4m16
  capacity: {cpu: "4", memory: 16Gi}
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineDeployment
metadata:
  name: general
  annotations: {shadowscale.dev/max-size: "20", shadowscale.dev/price: "0.19"}
spec:
  template:
    spec:
      class: {kind: MachineClass, name: general}
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata: {name: compute}
nodeTemplate:
  instanceType: c8m16
  capacity: {cpu: "8", memory: 16Gi}
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineDeployment
metadata:
  name: compute
  annotations: {shadowscale.dev/max-size: "20", shadowscale.dev/price: "0.31"}
spec:
  template:
    spec:
      class: {kind: MachineClass, name: compute}
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata: {name: memory}
nodeTemplate:
  instanceType: c4m32
  capacity: {cpu: "4", memory: 32Gi}
---
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineDeployment
metadata:
  name: memory
  annotations: {shadowscale.dev/max-size: "20", shadowscale.dev/price: "0.25"}
spec:
  template:
    spec:
      class: {kind: MachineClass, name: memory}
