# The schema of the chart's values. That of `location` comes from the CRD.
$schema: http://json-schema.org/draft-07/schema#
type: object
additionalProperties: false
definitions:
  name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$'}
  image: {type: string, pattern: '^[!-~]*$'}
  directory: {type: string, pattern: '^/+[^/:$][^:$]*$'}
  strings: {type: object, additionalProperties: {type: string}}
  count: {type: integer, minimum: 0, maximum: 1000}
  amounts: {type: object, additionalProperties: {type: [string, number]}}
properties:
  global: {type: object}
  image: {$ref: '#/definitions/image'}
  pullSecrets: {type: array, items: {$ref: '#/definitions/name'}}
  clusterName: {type: string, minLength: 1}
  kubeletDir: {$ref: '#/definitions/directory'}
  selfService: {type: boolean}
  serverURL: {type: string, pattern: "^(https://[^/?#@]+)?$"}
  key: {type: string}
  credentials: {type: string}
  serviceAccountAnnotations: {$ref: '#/definitions/strings'}
  podLabels: {$ref: '#/definitions/strings'}
  podAnnotations: {$ref: '#/definitions/strings'}
  operator:
    type: object
    additionalProperties: false
    properties:
      replicas: {$ref: '#/definitions/count'}
      concurrentBackups: {$ref: '#/definitions/count'}
      concurrentRestores: {$ref: '#/definitions/count'}
      veleroMetrics: {type: boolean}
      logLevel: {enum: ["", debug, info, warn, error]}
      resources:
        type: object
        additionalProperties: false
        properties:
          requests: {$ref: '#/definitions/amounts'}
          limits: {$ref: '#/definitions/amounts'}
      nodeSelector: {$ref: '#/definitions/strings'}
      tolerations: {type: array, items: {type: object}}
      priorityClassName: {type: string}
      env: {$ref: '#/definitions/strings'}
      envSecret: {type: string}
  localStorage:
    type: object
    additionalProperties: false
    properties:
      enabled: {type: boolean}
      driverName: {allOf: [{$ref: '#/definitions/name'}, {maxLength: 63}]}
      directory: {$ref: '#/definitions/directory'}
      snapshotterImage: {$ref: '#/definitions/image'}
  crds:
    type: object
    additionalProperties: false
    properties:
      install: {type: boolean}
