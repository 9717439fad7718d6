title: Every pattern of the log, briefly, as a check that it works
pattern: [produce, consume, end-to-end, fan-out, delay, queue, ingest, push-log-sub, failover]
size: 1KiB
delay: 100ms
window: 1MiB
warmup: 100ms
duration: 500ms
repeats: 1
systems: [raftwood]
