title: PUB/SUB and PAIR through each implementation's echo server
pattern: [pub-sub, pair]
size: 256
warmup: 100ms
duration: 300ms
repeats: 1
systems:
  zmtp:
  libzmq:
  zmq4:
  pyzmq:
  jeromq:
    warmup: 1s
