title: A tenant's latency beside another that floods at ten times its quota, against the same tenant alone
pattern: end-to-end
size: 1KiB
rate: 5000
batch: [16KiB, 1MB] # also the flood's: Java's default, and the largest
warmup: 1500ms
duration: 4s
repeats: 3
systems:
  alone: {agent: raftwood}
  flooded: {agent: raftwood, flood-quota: 5MB}
goals:
  - flood-percent flooded >= 90
  - flood-percent flooded <= 110
  - send-p99-ms flooded / alone <= 2
  - receive-p99-ms flooded / alone <= 2
