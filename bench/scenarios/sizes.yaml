title: Synced writes by record size
pattern: produce
size: [64, 1KiB, 16KiB, 1MiB]
max-bytes: 1GB
systems:
  raftwood:
  kafka:
    set: {flush.messages: 1}
