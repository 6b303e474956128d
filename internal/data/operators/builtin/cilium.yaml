version: v1
rules:
- resources: [ciliumendpoints.cilium.io, ciliumidentities.cilium.io, ciliumnodes.cilium.io]
  skip: clusterManaged
