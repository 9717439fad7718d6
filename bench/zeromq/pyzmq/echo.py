"""The echo server on pyzmq."""

import os
import sys
import threading

import zmq
from zmq.auth.thread import ThreadAuthenticator

PATTERNS = {
    "reqrep": [zmq.REP],
    "pair": [zmq.PAIR],
    "pushpull": [zmq.PULL, zmq.PUSH],
    "pubsub": [zmq.SUB, zmq.PUB],
}


class ClientKey:
    def callback(self, _domain: str, key: bytes) -> bool:
        return key.decode() == os.environ["ECHO_CLIENT_KEY"]


def bound(context: zmq.Context, kind: int, mechanism: str) -> zmq.Socket:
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


def exit_with_input() -> None:
    sys.stdin.read()
    os._exit(0)


def main(pattern: str, mechanism: str) -> None:
    context = zmq.Context()
    authenticator = ThreadAuthenticator(context)
    authenticator.start()
    authenticator.configure_plain(passwords={"bench": os.environ.get("ECHO_PASSWORD", "")})
    authenticator.configure_curve_callback(credentials_provider=ClientKey())
    sockets = [bound(context, kind, mechanism) for kind in PATTERNS[pattern]]
    source, sink = sockets[0], sockets[-1]
    print(source.getsockopt_string(zmq.LAST_ENDPOINT), sink.getsockopt_string(zmq.LAST_ENDPOINT), flush=True)
    threading.Thread(target=exit_with_input, daemon=True).start()
    while True:
        sink.send(source.recv())


if __name__ == "__main__":
    main(*sys.argv[1:])
