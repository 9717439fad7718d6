title: Round trips and handshakes under each mechanism
pattern: req-rep
mechanism: [NULL, PLAIN, CURVE]
size: 64
warmup: 100ms
duration: 200ms
repeats: 1
systems:
  zmtp:
  libzmq:
  zmq4:
  pyzmq:
  jeromq:
    warmup: 1s
