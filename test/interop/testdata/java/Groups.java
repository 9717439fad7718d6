import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.function.BooleanSupplier;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.GroupType;
import org.apache.kafka.common.errors.GroupNotEmptyException;

/** A member in the second given protocol joins one in the first, and leaves. Each record is read once. */
public class Groups {
    public static void main(String[] args) throws Exception {
        var brokers = new Brokers(args[0]);
        var name = "group-" + args[1] + "-" + args[2];
        String[] settings = {"group.id", name, "group.protocol", args[1]};
        String[] secondSettings = {"group.id", name, "group.protocol", args[2]};
        brokers.create(name, 4);
        var read = Collections.synchronizedList(new ArrayList<String>());

        try (var admin = brokers.admin(); var first = new Member(brokers.consumer(settings), name, read)) {
            brokers.send(name, Brokers.numbers(0, 100));
            first.await("one member to read", () -> read.size() >= 100);
            try (var second = new Member(brokers.consumer(secondSettings), name, read)) {
                second.await("two members to share", () -> first.partitions == 2 && second.partitions == 2);
                brokers.send(name, Brokers.numbers(100, 200));
                second.await("two members to read", () -> read.size() >= 200);

                var group = admin.describeConsumerGroups(List.of(name)).all().get().get(name);
                var type = List.of(args).contains("consumer") ? GroupType.CONSUMER : GroupType.CLASSIC;
                Brokers.expect("the protocol", group.type(), type);
                var sizes = group.members().stream().map(m -> m.assignment().topicPartitions().size()).toList();
                Brokers.expect("the assignments", sizes, List.of(2, 2));
                Brokers.expectFailure(
                        GroupNotEmptyException.class, () -> admin.deleteConsumerGroups(List.of(name)).all().get());
            }
            brokers.send(name, Brokers.numbers(200, 300));
            first.await("the first member to take over", () -> read.size() >= 300);
        }
        Brokers.expect("the records", Brokers.sorted(read), Brokers.numbers(0, 300));

        try (var admin = brokers.admin()) {
            var commits = admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get().values();
            Brokers.expect("the records committed", commits.stream().mapToLong(c -> c.offset()).sum(), 300L);
            Brokers.expect("leader epochs", commits.stream().allMatch(c -> c.leaderEpoch().isPresent()), true);
        }

        brokers.send(name, Brokers.numbers(300, 400));
        try (var later = brokers.consumer(settings)) {
            later.subscribe(List.of(name));
            var rest = Brokers.sorted(Brokers.values(Brokers.take(later, 100)));
            Brokers.expect("the records after the commits", rest, Brokers.numbers(300, 400));
        }
    }

    /** Polls in a thread of its own, and leaves committing to the consumer. */
    static class Member implements AutoCloseable {
        final Thread thread;
        volatile int partitions;
        volatile boolean closing;
        volatile RuntimeException failure;

        Member(KafkaConsumer<String, String> consumer, String topic, List<String> read) {
            thread = new Thread(() -> {
                try (consumer) {
                    consumer.subscribe(List.of(topic));
                    while (!closing) {
                        consumer.poll(Brokers.POLL).forEach(r -> read.add(r.value()));
                        partitions = consumer.assignment().size();
                    }
                } catch (RuntimeException e) {
                    failure = e;
                }
            });
            thread.start();
        }

        /** Waits for a condition, or for this member to fail. */
        void await(String what, BooleanSupplier done) throws Exception {
            Brokers.await(what, () -> {
                thread.join(Brokers.POLL.toMillis());
                check();
                return done.getAsBoolean();
            });
        }

        void check() {
            if (failure != null) {
                throw new AssertionError("a member failed", failure);
            }
        }

        @Override
        public void close() throws InterruptedException {
            closing = true;
            thread.join();
            check();
        }
    }
}
