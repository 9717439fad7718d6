title: The gateway's --ingest against the SDK, into one partition and until read back
size: 256
partitions: 1
window: 32MiB # the SDK's buffer, which the gateway has too
warmup: 200ms
duration: 700ms
max-bytes: 1GB
systems:
  gateway: {agent: raftwood, pattern: ingest}
  sdk: {agent: raftwood, pattern: end-to-end, client: sdk}
goals:
  - receive-msg-s gateway / sdk >= 0.5
