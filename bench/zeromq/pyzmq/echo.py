"""The echo server on pyzmq."""

import os
import sys

import zmq
from zmq.auth.thread import ThreadAuthenticator

PATTERNS = {
    "req-rep": [zmq.REP],
    "pair": [zmq.PAIR],
    "push-pull": [zmq.PULL, zmq.PUSH],
    "pub-sub": [zmq.SUB, zmq.PUB],
}


class ClientKey:
    def callback(self, _domain: str, key: bytes) -> bool:
        return key.decode() == os.environ["ECHO_CLIENT_KEY"]


def bound(context: zmq.SyncContext, kind: int, mechanism: str) -> zmq.SyncSocket:
    socket = context.socket(kind)
    socket.hwm = int(os.environ["ECHO_HWM"])
    if kind == zmq.SUB:
        socket.subscribe(b"")
    if mechanism == "PLAIN":
        socket.plain_server = True
    elif mechanism == "CURVE":
        socket.curve_server = True
        socket.curve_secretkey = os.environ["ECHO_SECRET_KEY"].encode()
    elif mechanism != "NULL":
        sys.exit(f"unknown mechanism {mechanism!r}")
    socket.bind("tcp://127.0.0.1:*")
    return socket


def main(pattern: str, mechanism: str) -> None:
    context = zmq.Context()
    authenticator = ThreadAuthenticator(context)
    authenticator.start()
    authenticator.configure_plain(passwords={"bench": os.environ.get("ECHO_PASSWORD", "")})
    authenticator.configure_curve_callback(credentials_provider=ClientKey())
    sockets = [bound(context, kind, mechanism) for kind in PATTERNS[pattern]]
    source, sink = sockets[0], sockets[-1]
    endpoints = [socket.getsockopt_string(zmq.LAST_ENDPOINT) for socket in (source, sink)]
    print(*endpoints, f"pyzmq {zmq.pyzmq_version()} on libzmq {zmq.zmq_version()}", flush=True)
    while True:
        sink.send(source.recv())


if __name__ == "__main__":
    main(*sys.argv[1:])
