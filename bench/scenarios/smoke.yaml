title: Every pattern, briefly, as a check that it works
pattern: [produce, consume, end-to-end, fan-out, failover]
size: 256
count: 2000000
warmup: 100ms
duration: 500ms
repeats: 1
systems: [raftwood]
