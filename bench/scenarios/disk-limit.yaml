title: Synced writes against the disk's limit for three synced copies, written directly
pattern: produce
size: 1KiB
max-bytes: 1GB
systems: [raftwood, disk]
goals:
  - send-mb-s raftwood / disk >= 0.6
