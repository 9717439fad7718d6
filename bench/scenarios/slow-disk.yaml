title: Small keyed records on slow disks, on 200 partitions against 1
pattern: produce
client: kgo
producers: 4
rate: 2000
size: 256
keys: 100000
sync-cost: [1ms, 8ms]
partitions: 200
warmup: 2s
duration: 5s
systems:
  raftwood:
  raftwood-1: {agent: raftwood, partitions: 1}
goals:
  - send-p50-ms raftwood / raftwood-1 <= 1.5
  - send-p99-ms raftwood / raftwood-1 <= 3
