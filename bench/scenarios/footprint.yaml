title: Broker CPU and memory, synced, against Kafka's defaults
pattern: end-to-end
size: 1KiB
max-bytes: 1GB
systems: [raftwood, kafka]
goals:
  - broker-cpu-s-per-gb raftwood / kafka <= 0.5
  - broker-memory-mb raftwood / kafka <= 0.1
