title: Acknowledged records a second against Kafka's share groups
pattern: queue
size: 256
consumers: 6
batch: 64KiB    # a worker takes whole batches, and a partition lends out 2,000 records
max-bytes: 256MB
systems: [raftwood, kafka]
goals:
  - receive-msg-s raftwood / kafka >= 1.5
