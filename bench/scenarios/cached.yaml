title: Writes with write.caching=true against Kafka's defaults
pattern: produce
size: 1KiB
max-bytes: 1GB
systems:
  raftwood:
    set: {write.caching: true}
  kafka:
goals:
  - send-mb-s raftwood / kafka >= 1.5
