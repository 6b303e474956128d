version: v1
rules:
- resources: [kafkarebalances.kafka.strimzi.io]
  unless: {annotations: {strimzi.io/rebalance-template: "true"}}
  skip: finished
- resources: [strimzipodsets.core.strimzi.io]
  skip: rebuilt
# Brokers refuse their disks under another cluster ID or node ID.
- resources: [kafkas.kafka.strimzi.io, kafkanodepools.kafka.strimzi.io]
  status: keep
# A running Kafka deletes the users that have no KafkaUser.
- resources: [kafkas.kafka.strimzi.io]
  after: [kafkanodepools.kafka.strimzi.io, kafkatopics.kafka.strimzi.io, kafkausers.kafka.strimzi.io]
- resources: [kafkas.kafka.strimzi.io, kafkaconnects.kafka.strimzi.io, kafkamirrormaker2s.kafka.strimzi.io]
  pause: {metadata: {annotations: {strimzi.io/pause-reconciliation: "true"}}}
  manages: {nameLabel: strimzi.io/cluster}
# Requests that were waiting when the backup was made.
- resources: [secrets]
  when: {labels: {strimzi.io/kind: Kafka}}
  patch: {metadata: {annotations: {strimzi.io/force-renew: null, strimzi.io/force-replace: null}}}
- resources: [kafkaconnectors.kafka.strimzi.io, kafkamirrormaker2s.kafka.strimzi.io]
  patch:
    metadata:
      annotations:
        strimzi.io/connector-offsets: null
        strimzi.io/restart: null
        strimzi.io/restart-task: null
        strimzi.io/restart-connector: null
        strimzi.io/restart-connector-task: null
