"""Passes records until it has re-authenticated twice. Usage: tokens.py BROKERS TOKEN_URL CA_FILE"""

import logging
import sys
from typing import Any

from confluent_kafka import Consumer, KafkaError, Producer


class Renewals(logging.Handler):
    """Counts them in librdkafka's debug log."""

    count = 0

    def emit(self, record: logging.LogRecord) -> None:
        self.count += "UP -> REAUTH" in record.getMessage()


def settings(user: str, renewals: Renewals, errors: list[KafkaError]) -> dict[str, Any]:
    logger = logging.getLogger(f"client {id(renewals)}")
    logger.setLevel(logging.DEBUG)
    logger.addHandler(renewals)
    return {
        "bootstrap.servers": sys.argv[1],
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": sys.argv[3],
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.token.endpoint.url": sys.argv[2],
        "sasl.oauthbearer.client.id": user,
        "sasl.oauthbearer.client.secret": "secret",
        "debug": "broker",
        "logger": logger,
        "error_cb": errors.append,
    }


refusals: list[KafkaError] = []
refused = Producer(settings("admin", Renewals(), refusals))
while not any("no token can log in as the built-in user" in e.str() for e in refusals):
    refused.poll(0.1)
del refused

errors: list[KafkaError] = []
writing, reading = Renewals(), Renewals()
producer = Producer(settings("alice", writing, errors) | {"enable.idempotence": True})
member = {"group.id": "python", "auto.offset.reset": "earliest", "fetch.wait.max.ms": 50}
consumer = Consumer(settings("alice", reading, errors) | member)
consumer.subscribe(["python"])
sent = got = 0
while (more := min(writing.count, reading.count) < 2) or got < sent:
    if more:
        producer.produce("python", b"%d" % sent)
        sent += 1
    producer.poll(0)
    for message in consumer.consume(100, 0.005):
        assert message.value() == b"%d" % got, (got, message.value(), message.error())
        got += 1
assert not any(e.code() == KafkaError._AUTHENTICATION for e in errors), errors
consumer.close()
