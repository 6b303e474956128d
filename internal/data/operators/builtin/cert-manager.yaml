version: v1
rules:
# Without their status these look unfulfilled, and the webhook ties a request to whoever made it.
- resources: [certificaterequests.cert-manager.io, orders.acme.cert-manager.io, challenges.acme.cert-manager.io]
  skip: transient
- resources: [secrets]
  when: {labels: {cert-manager.io/next-private-key: "true"}}
  skip: transient
- resources: [pods, services, ingresses.networking.k8s.io, httproutes.gateway.networking.k8s.io]
  when: {labels: {acme.cert-manager.io/http01-solver: "true"}}
  skip: transient
# The Secrets hold all that matters. A restored Issuing condition would issue again.
- resources: [certificates.cert-manager.io, issuers.cert-manager.io, clusterissuers.cert-manager.io]
  status: drop
- resources: [certificates.cert-manager.io]
  after: [issuers.cert-manager.io, clusterissuers.cert-manager.io]
