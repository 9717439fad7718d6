"""Uses a cluster through confluent-kafka. Usage: confluent.py BROKERS SCENARIO [GROUP_PROTOCOL]"""

import sys
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, OffsetSpec
from confluent_kafka.cimpl import NewPartitions, NewTopic

PATIENCE = 90.0  # generous, since it only decides how soon a broken test fails
BROKERS: dict[str, Any] = {"bootstrap.servers": sys.argv[1]}
ADMIN = AdminClient(BROKERS)


def only(futures: dict[Any, Any]) -> Any:
    (future,) = futures.values()
    return future.result(PATIENCE)


def expect(got: object, want: object) -> None:
    assert got == want, f"got {got}, want {want}"


def expect_error(code: int, action: Callable[[], object]) -> None:
    try:
        action()
    except KafkaException as e:
        expect(e.args[0].code(), code)
    else:
        raise AssertionError(f"succeeded, want error {code}")


def create(topic: str, partitions: int, settings: dict[str, str] | None = None) -> None:
    only(ADMIN.create_topics([NewTopic(topic, partitions, 3, config=settings or {})]))


def numbers(start: int, stop: int) -> list[bytes]:
    return [b"%05d" % n for n in range(start, stop)]


def send(producer: Producer, topic: str, values: list[bytes]) -> None:
    errors: list[KafkaError | None] = []
    for value in values:
        producer.produce(topic, value, key=value, on_delivery=lambda error, _: errors.append(error))
    producer.flush(PATIENCE)
    expect(errors, [None] * len(values))


def consumer(group: str, settings: dict[str, Any] | None = None) -> Consumer:
    return Consumer(BROKERS | {"group.id": group, "auto.offset.reset": "earliest"} | (settings or {}))


def poll_until(members: list[Consumer], done: Callable[[list[Message]], bool]) -> list[Message]:
    messages: list[Message] = []
    deadline = time.monotonic() + PATIENCE
    while not done(messages):
        assert time.monotonic() < deadline, f"gave up with {len(messages)} records"
        for member in members:
            for message in member.consume(100, 0.05):
                expect(message.error(), None)
                messages.append(message)
    return messages


def take(members: list[Consumer], count: int) -> list[bytes]:
    return [m.value() or b"" for m in poll_until(members, lambda messages: len(messages) >= count)]


def records() -> None:
    create("codecs", 1)
    for n, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
        producer = Producer(BROKERS | {"compression.type": codec, "enable.idempotence": True})
        send(producer, "codecs", numbers(1000 * n, 1000 * (n + 1)))
    reader = consumer("reader", {"check.crcs": True})
    reader.assign([TopicPartition("codecs", 0)])
    expect(take([reader], 5000), numbers(0, 5000))

    later = int(time.time() * 1000) + 60_000
    producer.produce("codecs", None, key=b"key", headers=[("a", b"1"), ("a", None)], timestamp=later)
    producer.flush(PATIENCE)
    (last,) = poll_until([reader], bool)
    expect((last.key(), last.value(), last.headers()), (b"key", None, [("a", b"1"), ("a", None)]))
    expect(reader.offsets_for_times([TopicPartition("codecs", 0, later)], PATIENCE)[0].offset, 5000)
    reader.close()


def group(protocol: str) -> None:
    name = f"group-{protocol}"
    create(name, 4)
    producer = Producer(BROKERS)
    first, second, later = (consumer(name, {"group.protocol": protocol}) for _ in range(3))
    first.subscribe([name])
    send(producer, name, numbers(0, 100))
    expect(sorted(take([first], 100)), numbers(0, 100))

    second.subscribe([f"^{name}$"])
    expect(poll_until([first, second], lambda _: len(first.assignment()) == len(second.assignment()) == 2), [])
    send(producer, name, numbers(100, 200))
    expect(sorted(take([first, second], 100)), numbers(100, 200))
    described = only(ADMIN.describe_consumer_groups([name]))
    expect(described.type.name.lower(), protocol)
    expect([len(m.assignment.topic_partitions) for m in described.members], [2, 2])
    expect_error(KafkaError.NON_EMPTY_GROUP, lambda: only(ADMIN.delete_consumer_groups([name])))

    second.close()
    first.close()
    send(producer, name, numbers(200, 300))
    later.subscribe([name])
    expect(sorted(take([later], 100)), numbers(200, 300))
    later.close()
    assert name in [g.group_id for g in ADMIN.list_consumer_groups().result(PATIENCE).valid]
    only(ADMIN.delete_consumer_groups([name]))


def transactions(protocol: str) -> None:
    name = f"copier-{protocol}"
    source, sink = f"{name}-in", f"{name}-out"
    create(source, 1)
    create(sink, 1)
    send(Producer(BROKERS), source, numbers(0, 4))
    member = consumer(name, {"group.protocol": protocol, "enable.auto.commit": False})
    member.subscribe([source])
    take([member], 4)

    def begin(producer: Producer, value: bytes, offset: int) -> Producer:
        producer.begin_transaction()
        send(producer, sink, [value])
        offsets = [TopicPartition(source, 0, offset)]
        producer.send_offsets_to_transaction(offsets, member.consumer_group_metadata(), PATIENCE)
        return producer

    old, successor = (Producer(BROKERS | {"transactional.id": name}) for _ in range(2))
    old.init_transactions(PATIENCE)
    begin(old, b"committed", 1).commit_transaction(PATIENCE)
    begin(old, b"aborted", 2).abort_transaction(PATIENCE)
    begin(old, b"fenced", 3)
    successor.init_transactions(PATIENCE)
    expect_error(KafkaError._FENCED, lambda: old.commit_transaction(PATIENCE))
    expect(member.committed(member.assignment(), PATIENCE)[0].offset, 1)
    begin(successor, b"last", 4).commit_transaction(PATIENCE)
    expect(member.committed(member.assignment(), PATIENCE)[0].offset, 4)
    member.close()

    for level, want in {
        "read_committed": [b"committed", b"last"],
        "read_uncommitted": [b"committed", b"aborted", b"fenced", b"last"],
    }.items():
        reader = consumer(f"{name}-{level}", {"isolation.level": level})
        reader.assign([TopicPartition(sink, 0)])
        expect(take([reader], len(want)), want)
        reader.close()


def admin() -> None:
    expect(sorted(node.id for node in ADMIN.describe_cluster().result(PATIENCE).nodes), [1, 2, 3])
    create("managed", 1)
    expect_error(KafkaError.TOPIC_ALREADY_EXISTS, lambda: create("managed", 1))

    send(Producer(BROKERS), "managed", numbers(0, 10))
    expect(only(ADMIN.delete_records([TopicPartition("managed", 0, 4)])).low_watermark, 4)
    expect(only(ADMIN.list_offsets({TopicPartition("managed", 0): OffsetSpec.earliest()})).offset, 4)
    expect(only(ADMIN.list_offsets({TopicPartition("managed", 0): OffsetSpec.latest()})).offset, 10)

    only(ADMIN.create_partitions([NewPartitions("managed", 3)]))
    described = only(ADMIN.describe_topics(TopicCollection(["managed"])))
    expect([len(p.replicas) for p in described.partitions], [3, 3, 3])

    edit = ConfigEntry("retention.ms", "60000", incremental_operation=AlterConfigOpType.SET)
    only(ADMIN.incremental_alter_configs([ConfigResource("topic", "managed", incremental_configs=[edit])]))
    expect(only(ADMIN.describe_configs([ConfigResource("topic", "managed")]))["retention.ms"].value, "60000")
    expect(only(ADMIN.describe_configs([ConfigResource("broker", "3")]))["node.id"].value, "3")

    only(ADMIN.delete_topics(["managed"]))
    assert "managed" not in ADMIN.list_topics(timeout=PATIENCE).topics


def refusals() -> None:
    create("strict", 1, {"cleanup.policy": "compact", "message.timestamp.before.max.ms": "3600000"})

    def codes(topic: str, *batch: dict[str, Any]) -> list[int]:
        """Sends one batch, and returns each record's error."""
        producer = Producer(BROKERS | {"linger.ms": 60_000, "batch.num.messages": len(batch)})
        producer.list_topics(topic, PATIENCE)
        got: list[int] = []
        for fields in batch:
            producer.produce(topic, b"v", partition=0, on_delivery=lambda e, _: got.append(e and e.code()), **fields)
        while len(got) < len(batch):  # a flush would not wait for the batch to fill
            producer.poll(0.05)
        return got

    # Where only one record is named, librdkafka gives its code to all.
    bad, other = KafkaError.INVALID_RECORD, KafkaError._INVALID_DIFFERENT_RECORD
    keyed, delayed = {"key": b"k"}, {"headers": {"x-delay": "1"}}
    expect(codes("strict", keyed, {}, keyed, keyed | delayed), [other, bad, other, bad])
    expect(codes("__delay.strict", keyed | delayed, delayed, keyed), [other, bad, bad])
    expect(codes("strict", keyed | {"timestamp": 1}), [KafkaError.INVALID_TIMESTAMP])


def patterns(protocol: str) -> None:
    name = f"patterns-{protocol}"
    create(name, 1)
    producer = Producer(BROKERS)
    for value, delay in (b"staged", "3600000"), (b"released", "0"):
        producer.produce(f"__delay.{name}", value, headers={"x-delay": delay})
        producer.flush(PATIENCE)
        producer.list_topics(timeout=PATIENCE)

    member = consumer(name, {"group.protocol": protocol, "enable.partition.eof": True})
    member.subscribe(["^.*"])
    ended: set[tuple[str | None, int | None]] = set()
    ours: list[bytes | None] = []
    deadline = time.monotonic() + PATIENCE
    while not ours or not ended >= {(p.topic, p.partition) for p in member.assignment()}:
        assert time.monotonic() < deadline, f"gave up with {ours}"
        for message in member.consume(1000, 0.05):
            if error := message.error():
                expect(error.code(), KafkaError._PARTITION_EOF)
                ended.add((message.topic(), message.partition()))
            elif name in (message.topic() or ""):
                ours.append(message.value())
    expect(ours, [b"released"])
    member.close()


SCENARIOS: dict[str, Callable[..., None]] = {
    f.__name__: f for f in (records, group, transactions, admin, refusals, patterns)
}
SCENARIOS[sys.argv[2]](*sys.argv[3:])
