title: A minute at full speed through franz-go, while retention frees the disk
pattern: end-to-end
client: kgo
size: 1KiB
duration: 1m
set: {retention.bytes: 536870912}
repeats: 1
systems: [raftwood]
