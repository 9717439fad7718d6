import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ListShareGroupOffsetsSpec;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Share consumers. Each group reads the topic of its own name, which has one partition. */
public class Workers {
    static final Duration LOCK = Duration.ofSeconds(5);

    public static void main(String[] args) throws Exception {
        var brokers = new Brokers(args[0]);
        implicit(brokers);
        outcomes(brokers);
        renewal(brokers);
    }

    /** Two members with the default settings take each record once. */
    static void implicit(Brokers brokers) throws Exception {
        var name = queue(brokers, "implicit", Brokers.numbers(0, 3000), Map.of());
        var read = new ArrayList<String>();
        try (var first = worker(brokers, name, "implicit"); var second = worker(brokers, name, "implicit")) {
            Brokers.await("all records", () -> {
                List.of(first, second).forEach(w -> w.poll(Brokers.POLL).forEach(r -> read.add(r.value())));
                return read.size() >= 3000;
            });
            List.of(first, second).forEach(Workers::commit);
        }
        Brokers.expect("the records", Brokers.sorted(read), Brokers.numbers(0, 3000));
        awaitStart(brokers, name, 3000);
    }

    static void outcomes(Brokers brokers) throws Exception {
        var values = List.of("ACCEPT", "RELEASE", "REJECT");
        var name = queue(brokers, "outcomes", values, Map.of("share.delivery.count.limit", "3"));
        var deliveries = new ArrayList<String>();
        try (var worker = worker(brokers, name, "explicit")) {
            Brokers.await("five deliveries", () -> {
                for (var r : worker.poll(Brokers.POLL)) {
                    deliveries.add(delivery(r));
                    worker.acknowledge(r, AcknowledgeType.valueOf(r.value()));
                }
                commit(worker);
                return deliveries.size() >= 5;
            });
        }
        var want = List.of("ACCEPT 1", "REJECT 1", "RELEASE 1", "RELEASE 2", "RELEASE 3");
        Brokers.expect("the deliveries", Brokers.sorted(deliveries), want);
        awaitStart(brokers, name, 3);
    }

    /** A renewed record stays with its worker for longer than one lock, and goes to another when that one closes. */
    static void renewal(Brokers brokers) throws Exception {
        var settings = Map.of("share.record.lock.duration.ms", Long.toString(LOCK.toMillis()));
        var name = queue(brokers, "renewal", List.of("slow"), settings);
        var held = new TreeSet<String>();
        var renewals = new ArrayList<Instant>();
        try (var worker = worker(brokers, name, "explicit")) {
            Brokers.await("the first lock to pass", () -> {
                for (var r : worker.poll(Brokers.POLL)) {
                    held.add(delivery(r));
                    renewals.add(Instant.now());
                    worker.acknowledge(r, AcknowledgeType.RENEW);
                    commit(worker);
                    Thread.sleep(LOCK.toMillis() / 20); // the work
                }
                return renewals.stream().anyMatch(at -> at.isAfter(renewals.get(0).plus(LOCK).plusSeconds(1)));
            });
            Brokers.expect("the lock", worker.acquisitionLockTimeoutMs().get(), (int) LOCK.toMillis());
        }
        Brokers.expect("the deliveries", List.copyOf(held), List.of("slow 1"));

        var later = new ArrayList<String>();
        try (var worker = worker(brokers, name, "implicit")) {
            Brokers.await("another delivery", () -> {
                worker.poll(Brokers.POLL).forEach(r -> later.add(delivery(r)));
                return !later.isEmpty();
            });
            commit(worker);
        }
        Brokers.expect("the later deliveries", later, List.of("slow 2"));
        awaitStart(brokers, name, 1);
    }

    static String queue(Brokers brokers, String name, List<String> values, Map<String, String> settings)
            throws Exception {
        brokers.create(name, 1);
        brokers.send(name, values);
        var edits = new ArrayList<>(List.of(set("share.auto.offset.reset", "earliest")));
        settings.forEach((setting, value) -> edits.add(set(setting, value)));
        try (var admin = brokers.admin()) {
            var group = new ConfigResource(ConfigResource.Type.GROUP, name);
            admin.incrementalAlterConfigs(Map.of(group, edits)).all().get();
        }
        return name;
    }

    static AlterConfigOp set(String setting, String value) {
        return new AlterConfigOp(new ConfigEntry(setting, value), AlterConfigOp.OpType.SET);
    }

    static KafkaShareConsumer<String, String> worker(Brokers brokers, String name, String mode) {
        var config = brokers.config("group.id", name, "share.acknowledgement.mode", mode);
        var worker = new KafkaShareConsumer<>(config, new StringDeserializer(), new StringDeserializer());
        worker.subscribe(List.of(name));
        return worker;
    }

    static String delivery(ConsumerRecord<String, String> r) {
        return r.value() + " " + r.deliveryCount().get();
    }

    static void commit(KafkaShareConsumer<String, String> worker) {
        worker.commitSync().values().forEach(failure -> failure.ifPresent(e -> {
            throw e;
        }));
    }

    /** Waits until the group is done with all records before an offset. */
    static void awaitStart(Brokers brokers, String name, long offset) throws Exception {
        try (var admin = brokers.admin()) {
            Brokers.await(name + " to reach offset " + offset, () -> {
                var listed = admin.listShareGroupOffsets(Map.of(name, new ListShareGroupOffsetsSpec())).all().get();
                var info = listed.get(name).get(new TopicPartition(name, 0));
                return info != null && info.startOffset() == offset;
            });
        }
    }
}
