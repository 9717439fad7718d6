title: End-to-end latency against load
pattern: end-to-end
size: 1KiB
rate: [1000, 5000, 20000, 50000]
systems: [raftwood, kafka]
