title: End-to-end latency, synced, against Kafka's defaults
pattern: end-to-end
size: 1KiB
rate: 20000
warmup: 2s
duration: 5s
systems: [raftwood, kafka]
goals:
  - receive-p99-ms raftwood / kafka <= 0.5
