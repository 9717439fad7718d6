title: Batches of JSON over HTTP against the SDK
pattern: produce
size: 256
window: 32MiB # the SDK's buffer
warmup: 500ms
duration: 2s
max-bytes: 1GB
systems:
  http: {agent: raftwood, client: http}
  sdk: {agent: raftwood, client: sdk}
goals:
  - send-msg-s http / sdk >= 0.5
