"""Plays libzmq peers that are held up, or that hold the gateway up."""

import sys
import threading
import time

import zmq

PATIENCE_MS = 45_000
context = zmq.Context()


def push(endpoint: str, topic: str, count: str) -> None:
    """Sends with heartbeats, and closes as soon as the kernel has the last message."""
    socket = context.socket(zmq.PUSH)
    socket.heartbeat_ivl, socket.heartbeat_timeout = 10, PATIENCE_MS
    socket.connect(endpoint)
    for _ in range(int(count)):
        socket.send_multipart([topic.encode(), b"k", bytes(1000)])
    socket.close(linger=-1)


def pause(endpoint: str, count: str) -> None:
    """Reads nothing until its heartbeat has timed out twice, and then expects every record."""
    socket = context.socket(zmq.PULL)
    socket.heartbeat_ivl, socket.heartbeat_timeout, socket.rcvtimeo = 200, 1000, PATIENCE_MS
    monitor = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    monitor.rcvtimeo = PATIENCE_MS
    socket.connect(endpoint)
    for _ in range(2):
        monitor.recv_multipart()
    for want in range(int(count)):
        if (got := int(socket.recv_multipart()[2])) != want:
            raise AssertionError(f"got record {got}, want {want}")


def proxy(endpoint: str, queue: str) -> None:
    """Has two workers behind one proxy hold a record each."""
    front, back = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
    front.bind("inproc://front")
    back.connect(endpoint)
    control, steer = context.socket(zmq.PAIR), context.socket(zmq.PAIR)
    control.bind("inproc://control")
    steer.connect("inproc://control")
    thread = threading.Thread(target=zmq.proxy_steerable, args=(front, back, None, control), daemon=True)
    thread.start()
    workers = [context.socket(zmq.REQ) for _ in range(2)]

    def call(worker: zmq.Socket, *request: bytes) -> list[bytes]:
        worker.send_multipart(request)
        status, *results = worker.recv_multipart()
        if status != b"ok":
            raise AssertionError(results)
        return results

    for worker in workers:
        worker.rcvtimeo = PATIENCE_MS
        worker.connect("inproc://front")
        call(worker, b"produce", queue.encode(), b"job")
    receipts = [call(worker, b"take", queue.encode(), queue.encode(), b"wait=30s")[0] for worker in workers]
    for worker, receipt in zip(workers, receipts, strict=True):
        call(worker, b"acknowledge", receipt)
    steer.send(b"TERMINATE")
    thread.join()


def refuse(endpoint: str, topic: str, count: str) -> None:
    """Has two peers send to a compacted topic, and one leave out every hundredth key."""
    careless, careful = context.socket(zmq.PUSH), context.socket(zmq.PUSH)
    for socket in careless, careful:
        socket.connect(endpoint)
    for n in range(int(count)):
        careless.send_multipart([topic.encode(), b"" if n % 100 == 50 else b"careless %d" % n, b"v"])
        careful.send_multipart([topic.encode(), b"careful %d" % n, b"v"])
    for socket in careless, careful:
        socket.close(linger=-1)


def split(ingest: str, work: str, topic: str) -> None:
    """Expects two idle workers to get half of a burst each."""
    sender, poller = context.socket(zmq.PUSH), zmq.Poller()
    sender.connect(ingest)
    workers = [context.socket(zmq.PULL) for _ in range(2)]
    for worker in workers:
        worker.connect(work)
        poller.register(worker, zmq.POLLIN)

    def deal(count: int) -> list[int]:
        for _ in range(count):
            sender.send_multipart([topic.encode(), b"v"])
        got = [0, 0]
        for _ in range(count):
            worker, _ = poller.poll(PATIENCE_MS)[0]
            worker.recv_multipart()
            got[workers.index(worker)] += 1
        return got

    while deal(2) != [1, 1]:  # until the gateway knows both
        pass
    time.sleep(0.5)  # which makes them idle
    if (got := deal(1000)) != [500, 500]:
        raise AssertionError(f"the split is {got}")


def ttl(endpoint: str, topic: str) -> None:
    """Expects a time to live to end with the next message, and to bind if none comes."""
    socket = context.socket(zmq.PUSH)
    socket.heartbeat_ivl, socket.heartbeat_ttl, socket.heartbeat_timeout = 2000, 1000, PATIENCE_MS
    monitor = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
    monitor.rcvtimeo = PATIENCE_MS
    start = time.monotonic()
    socket.connect(endpoint)
    monitor.recv_multipart()
    opened = time.monotonic()
    while time.monotonic() < opened + 2.4:  # beyond the first PING
        time.sleep(0.05)
        socket.send_multipart([topic.encode(), b"v"])
    monitor.recv_multipart()
    if (lasted := time.monotonic() - start) < 4.5:
        raise AssertionError(f"dropped after {lasted:.1f} s, before the second PING's time was up")


def subscribe(ingest: str, publish: str, topic: str) -> None:
    """Subscribes twice, and expects records after one cancel."""
    sender, socket = context.socket(zmq.PUSH), context.socket(zmq.XSUB)
    sender.connect(ingest)
    socket.connect(publish)
    for change in b"\x01", b"\x01", b"\x00":
        socket.send(change + topic.encode())
    deadline = time.monotonic() + PATIENCE_MS / 1000
    for value in b"first", b"later":
        while not socket.poll(100) or socket.recv_multipart()[2] != value:
            if time.monotonic() > deadline:
                raise AssertionError(f"{value} never came")
            sender.send_multipart([topic.encode(), value])


globals()[sys.argv[1]](*sys.argv[2:])
context.destroy(linger=0)
