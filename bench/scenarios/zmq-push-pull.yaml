title: PUSH/PULL through each implementation's echo server
pattern: push-pull
size: 256
warmup: 100ms
duration: 400ms
systems:
  zmtp:
  libzmq:
  zmq4:
  pyzmq:
  jeromq:
    warmup: 1s
goals:
  - receive-msg-s zmtp / libzmq >= 0.8
