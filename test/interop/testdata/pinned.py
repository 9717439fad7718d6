"""Writes and reads with kafka-python, told which Kafka to expect. Usage: pinned.py BROKERS VERSION..."""

import sys
import time

from kafka import KafkaConsumer, KafkaProducer

PATIENCE = 90.0  # generous, since it only decides how soon a broken test fails


def round_trip(version: str) -> None:
    common = {"bootstrap_servers": sys.argv[1].split(","), "api_version": tuple(map(int, version.split(".")))}
    topic = f"pinned-{version}"
    sent = [b"%d" % n for n in range(10)]
    producer = KafkaProducer(**common)
    for future in [producer.send(topic, value, partition=0) for value in sent]:
        future.get(PATIENCE)
    producer.close()

    consumer = KafkaConsumer(topic, group_id=topic, auto_offset_reset="earliest", fetch_max_wait_ms=50, **common)
    got: list[bytes] = []
    deadline = time.monotonic() + PATIENCE
    while len(got) < len(sent) and time.monotonic() < deadline:
        got += [record.value for records in consumer.poll(50).values() for record in records]
    consumer.close()
    assert got == sent, f"pinned at {version}, it read {got}"


for pin in sys.argv[2:]:
    round_trip(pin)
