"""Starts four consumers of the topic "together" 100 ms apart. Each one's first assignment must be its final share."""
import sys
import threading
import time

from confluent_kafka import Consumer

first, done = {}, threading.Event()


def consume(index):
    consumer = Consumer({"bootstrap.servers": sys.argv[1], "group.id": "together", "group.protocol": "classic"})
    consumer.subscribe(["together"], on_assign=lambda _, partitions: first.setdefault(index, len(partitions)))
    while not done.is_set():
        consumer.poll(0.05)
        if len(first) == 4:
            done.set()
    consumer.close()


for index in range(4):
    threading.Thread(target=consume, args=(index,)).start()
    time.sleep(0.1)
done.wait(30)
done.set()
assert list(first.values()) == [2, 2, 2, 2], first
