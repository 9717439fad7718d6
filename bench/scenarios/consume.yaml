title: Consuming a warm log against Kafka
pattern: consume
size: 1KiB
count: 500000
systems: [raftwood, kafka]
goals:
  - receive-mb-s raftwood / kafka >= 1.2
