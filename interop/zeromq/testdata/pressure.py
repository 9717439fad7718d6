"""Plays libzmq peers that are held up, or that hold the gateway up."""

import sys
import threading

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


globals()[sys.argv[1]](*sys.argv[2:])
context.destroy(linger=0)
