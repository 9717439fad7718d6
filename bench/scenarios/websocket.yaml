title: 1,000 WebSocket followers of one topic, each of which must get every record
pattern: fan-out
client: websocket
groups: 1000
rate: 100
size: 256
warmup: 1s
duration: 10s
systems: [raftwood]
goals:
  - receive-msg-s raftwood >= 95000
