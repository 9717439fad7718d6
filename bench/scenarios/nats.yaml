title: Writes against NATS JetStream's defaults
pattern: produce
size: 256
max-bytes: 1GB
systems:
  raftwood:
  raftwood-cached:
    agent: raftwood
    set: {write.caching: true}
  nats:
    client: fast
  nats-async:
    agent: nats
    client: async
goals:
  - send-msg-s raftwood / nats >= 5
  - send-msg-s raftwood-cached / nats >= 10
