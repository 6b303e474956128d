---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: logins.cofferdam.dev
spec:
  group: cofferdam.dev
  names:
    kind: Login
    listKind: LoginList
    plural: logins
    singular: login
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Login tells the operator's server who a client is, however that client signs in to Kubernetes. Admission notes its
          author. The server accepts whoever shows the secret as that user, and deletes the object.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: LoginSpec has no secret, so that audit logs have none either.
            properties:
              secretHash:
                description: SecretHash is the SHA-256 of the client's secret, in
                  hexadecimal.
                pattern: ^[0-9a-f]{64}$
                type: string
              server:
                description: Server is filled in by admission, so a Login that no
                  server would take is refused.
                properties:
                  certificate:
                    description: Certificate is the server's, in PEM.
                    maxLength: 8192
                    type: string
                  namespace:
                    description: Namespace is Cofferdam's own.
                    maxLength: 63
                    type: string
                  url:
                    description: URL reaches the server directly. Without it, clients
                      go through the API server's proxy.
                    maxLength: 2048
                    type: string
                required:
                - namespace
                type: object
            required:
            - secretHash
            - server
            type: object
            x-kubernetes-validations:
            - message: a login cannot change
              rule: self == oldSelf
        required:
        - spec
        type: object
    served: true
    storage: true
