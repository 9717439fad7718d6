title: Acknowledged jobs a second against RabbitMQ's quorum queues
pattern: queue
size: 256
consumers: 6
batch: 64KiB    # a worker takes whole batches, and a partition lends out 2,000 records
max-bytes: 256MB
warmup: 3s
duration: 5s
sync-cost: [0s, 1ms]
systems: [raftwood, rabbitmq]
goals:
  - receive-msg-s raftwood / rabbitmq >= 5
