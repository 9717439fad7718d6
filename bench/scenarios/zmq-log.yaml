title: From PUSH through the replicated log to SUB
pattern: push-log-sub
size: 256
rate: [20000, 0]
warmup: 200ms
duration: 1s
max-bytes: 1GB
repeats: 1
systems: [raftwood]
