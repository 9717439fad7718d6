"""Prints each record of a partition with the broker that it is being read from. Usage: rack.py BROKERS TOPIC RACK"""

import json
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

BROKERS, TOPIC, RACK = sys.argv[1:]
broker = -1


def note(statistics: str) -> None:
    global broker
    broker = json.loads(statistics)["topics"].get(TOPIC, {}).get("partitions", {}).get("0", {}).get("broker", -1)


settings = {"bootstrap.servers": BROKERS, "group.id": TOPIC, "client.rack": RACK, "auto.offset.reset": "error"}
consumer = Consumer(settings | {"statistics.interval.ms": 20, "stats_cb": note})
consumer.assign([TopicPartition(TOPIC, 0, OFFSET_BEGINNING)])
while True:
    if (message := consumer.poll(0.05)) is not None:
        assert message.error() is None, message.error()
        print(json.dumps({"broker": broker, "payload": (message.value() or b"").decode()}), flush=True)
