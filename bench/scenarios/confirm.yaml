title: Writes as Kafka's own ProducerPerformance measures them
pattern: produce
client: java
size: 1KiB
count: 400000
batch: 256KiB
linger: 5ms
window: 32MiB
systems:
  raftwood:
  kafka-synced:
    agent: kafka
    set: {flush.messages: 1}
  raftwood-cached:
    agent: raftwood
    set: {write.caching: true}
  kafka:
goals:
  - send-mb-s raftwood / kafka-synced >= 1
  - send-mb-s raftwood-cached / kafka >= 1
