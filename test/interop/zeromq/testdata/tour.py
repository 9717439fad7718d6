"""Uses every endpoint of a gateway through libzmq, and fails at the first surprise."""

import sys

import zmq
from zmq.utils.monitor import recv_monitor_message

mechanism, server_key, public_key, secret_key, topic_name, ingest, publish, work, rpc = sys.argv[1:]
topic = topic_name.encode()
PATIENCE_MS = 45_000
context = zmq.Context()
context.linger = 0


def secured(kind: int) -> zmq.Socket:
    socket = context.socket(kind)
    socket.rcvtimeo = socket.sndtimeo = PATIENCE_MS
    socket.reconnect_ivl = -1  # so that a lost connection fails the tour
    socket.heartbeat_ivl = 5
    socket.heartbeat_timeout = PATIENCE_MS
    if mechanism == "PLAIN":
        socket.plain_username, socket.plain_password = b"alice", b"sesame"
    elif mechanism == "CURVE":
        socket.curve_serverkey = server_key.encode()
        socket.curve_publickey, socket.curve_secretkey = public_key.encode(), secret_key.encode()
    return socket


def connected(kind: int, endpoint: str) -> zmq.Socket:
    socket = secured(kind)
    socket.connect(endpoint)
    return socket


def expect(got: object, want: object) -> None:
    if got != want:
        raise AssertionError(f"got {got!r:.300}, want {want!r:.300}")


def expect_dropped(socket: zmq.Socket, endpoint: str, *frames: bytes) -> None:
    monitor = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    monitor.rcvtimeo = PATIENCE_MS
    socket.connect(endpoint)
    socket.send_multipart(frames)
    recv_monitor_message(monitor)


def bad_peers() -> None:
    expect_dropped(secured(zmq.DEALER), rpc, b"produce", topic, bytes(2 << 20))
    expect_dropped(secured(zmq.PUB), ingest, topic, b"from the wrong type")
    stranger = secured(zmq.PUSH)
    if mechanism == "CURVE":
        stranger.curve_publickey, stranger.curve_secretkey = zmq.curve_keypair()
    else:
        stranger.plain_username, stranger.plain_password = b"alice", b"guess"
    expect_dropped(stranger, ingest, topic, b"from a stranger")


def ingest_to_work(push: zmq.Socket) -> list[list[bytes]]:
    sizes = [0, 1, 255, 256, 70_000, 900_000] + [100] * 3000
    messages = [[topic, b"%d" % i, bytes([i % 256]) * size] for i, size in enumerate(sizes)]
    push.send(b"a topic and no value")
    push.send_multipart([topic, bytes(2 << 20)])
    for message in messages:
        push.send_multipart([*message, b"from=libzmq"])
    pull = connected(zmq.PULL, work)
    for message in messages:
        expect(pull.recv_multipart(), message)
    pull.close()
    return messages


def live(push: zmq.Socket) -> None:
    name = topic + b".live"
    stalled, sub = connected(zmq.SUB, publish), connected(zmq.SUB, publish)
    stalled.subscribe(b"")
    sub.subscribe(topic + b".")
    while not sub.poll(50):
        push.send_multipart([name, b"probe"])
    push.send_multipart([name, b"mark"])
    while sub.recv_multipart() != [name, b"", b"mark"]:
        pass
    for i in range(3000):
        push.send_multipart([name, b"k", b"%2000d" % i])
    for i in range(3000):
        expect(sub.recv_multipart(), [name, b"k", b"%2000d" % i])


def requests(stored: list[list[bytes]]) -> None:
    req = secured(zmq.REQ)
    req.req_correlate = 1
    req.connect(rpc)

    def call(*frames: bytes) -> list[bytes]:
        req.send_multipart(frames)
        return req.recv_multipart()

    expect(call(b"produce", topic, b"", b"no key"), [b"ok", b"0", b"%d" % len(stored)])
    expect(
        call(b"fetch", topic, b"0", b"5", b"max=1", b"headers=true"),
        [b"ok", b"6", b"5", *stored[5][1:], b"1", b"from=libzmq"],
    )
    expect(call(b"commit", topic, topic, b"0", b"6"), [b"ok"])
    expect(call(b"committed", topic, topic, b"0"), [b"ok", b"6"])
    expect(call(b"dance")[:2], [b"error", b"bad-request"])

    dealer = connected(zmq.DEALER, rpc)
    for i in range(500):
        dealer.send_multipart([b"id%d" % i, b"", b"produce", topic, b"v"])
    for i in range(500):
        expect(dealer.recv_multipart(), [b"id%d" % i, b"", b"ok", b"0", b"%d" % (len(stored) + 1 + i)])


def queue(stored: list[list[bytes]]) -> None:
    req = connected(zmq.REQ, rpc)

    def call(*frames: bytes) -> list[bytes]:
        req.send_multipart(frames)
        return req.recv_multipart()

    take = b"take", topic + b".queue", topic, b"wait=30s", b"max=2"
    status, first, *one, second, attempt, key, value = call(*take)
    expect([status, one, [attempt, key, value]], [b"ok", [b"1", *stored[0][1:]], [b"1", *stored[1][1:]]])
    expect(call(b"acknowledge", first), [b"ok"])
    expect(call(b"acknowledge", first)[:2], [b"error", b"not-held"])
    expect(call(b"release", second), [b"ok"])
    while (reply := call(*take))[2:5] != [b"2", *stored[1][1:]]:
        expect(reply[2::4], [b"1"] * len(reply[1::4]))
        expect(call(b"acknowledge", *reply[1::4]), [b"ok"])
    expect(call(b"acknowledge", second)[:2], [b"error", b"not-held"])  # it was for the first attempt


def heartbeats() -> None:
    """Waits for a reply through several heartbeat timeouts, which only PONGs can bridge."""
    req = secured(zmq.REQ)
    req.heartbeat_ivl, req.heartbeat_timeout = 100, 1000
    req.connect(rpc)
    req.send_multipart([b"fetch", topic, b"0", b"end", b"wait=2500ms"])
    expect(req.recv_multipart()[0], b"ok")


pusher = connected(zmq.PUSH, ingest)
bad_peers()
sent = ingest_to_work(pusher)
live(pusher)
requests(sent)
queue(sent)
heartbeats()
context.destroy()
