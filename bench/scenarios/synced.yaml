title: Synced writes against Kafka with flush.messages=1
pattern: produce
size: [100, 1KiB]
max-bytes: 1GB
systems:
  raftwood:
  kafka:
    set: {flush.messages: 1}
  disk:
goals:
  - send-mb-s raftwood / kafka >= 2 or send-mb-s raftwood / disk >= 0.85
