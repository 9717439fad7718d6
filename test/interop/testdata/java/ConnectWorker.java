import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.cli.ConnectDistributed;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.runtime.Herder;
import org.apache.kafka.connect.runtime.rest.entities.ConnectorInfo;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;
import org.apache.kafka.connect.storage.StringConverter;
import org.apache.kafka.connect.util.FutureCallback;

/**
 * Runs a distributed Connect worker with exactly-once source support, and a source connector that counts the keys of
 * "words". For each record it writes to "counts" the count so far and the record's value.
 */
public class ConnectWorker {
    static final int PARTITIONS = 3;

    public static void main(String[] args) throws Exception {
        var worker = new HashMap<String, String>();
        worker.put("bootstrap.servers", args[0]);
        worker.put("group.id", "connect");
        worker.put("exactly.once.source.support", "enabled");
        worker.put("config.storage.topic", "connect-configs");
        worker.put("offset.storage.topic", "connect-offsets");
        worker.put("status.storage.topic", "connect-status");
        worker.put("key.converter", StringConverter.class.getName());
        worker.put("value.converter", StringConverter.class.getName());
        worker.put("listeners", "http://127.0.0.1:0");
        worker.put("plugin.discovery", "service_load");
        // A restarted worker would otherwise wait five minutes for the killed one to come back.
        worker.put("scheduled.rebalance.max.delay.ms", "0");
        var connect = new ConnectDistributed().startConnect(worker);

        var herder = connect.herder();
        var names = new FutureCallback<Collection<String>>();
        herder.connectors(names);
        if (names.get().isEmpty()) {
            var created = new FutureCallback<Herder.Created<ConnectorInfo>>();
            herder.putConnectorConfig("count", Map.of(
                    "name", "count",
                    "connector.class", Words.class.getName(),
                    "tasks.max", String.valueOf(PARTITIONS),
                    "exactly.once.support", "required",
                    "brokers", args[0]), false, created);
            created.get();
        }
        connect.awaitStop();
    }

    /** Gives each partition of "words" a task. */
    public static class Words extends SourceConnector {
        private String brokers;

        @Override
        public void start(Map<String, String> config) {
            brokers = config.get("brokers");
        }

        @Override
        public List<Map<String, String>> taskConfigs(int max) {
            return IntStream.range(0, PARTITIONS)
                    .mapToObj(p -> Map.of("brokers", brokers, "partition", String.valueOf(p)))
                    .toList();
        }

        @Override
        public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> config) {
            return ExactlyOnceSupport.SUPPORTED;
        }

        @Override
        public Class<? extends Task> taskClass() {
            return Counter.class;
        }

        @Override
        public ConfigDef config() {
            return new ConfigDef();
        }

        @Override
        public void stop() {}

        @Override
        public String version() {
            return "1";
        }
    }

    /** Keeps its position and its counts in Connect's source offset, which commits with the records. */
    public static class Counter extends SourceTask {
        private static final String NEXT = "next offset";

        private final Map<String, Long> state = new HashMap<>();
        private Map<String, String> source;
        private Consumer<String, String> consumer;

        @Override
        public void start(Map<String, String> config) {
            source = Map.of("partition", config.get("partition"));
            var stored = context.offsetStorageReader().offset(source);
            if (stored != null) {
                stored.forEach((key, value) -> state.put(key, (Long) value));
            }
            var partition = new TopicPartition("words", Integer.parseInt(config.get("partition")));
            consumer = new Brokers(config.get("brokers")).consumer();
            consumer.assign(List.of(partition));
            consumer.seek(partition, state.getOrDefault(NEXT, 0L));
        }

        @Override
        public List<SourceRecord> poll() {
            var counts = new ArrayList<SourceRecord>();
            for (var r : consumer.poll(Brokers.POLL)) {
                long count = state.merge(r.key(), 1L, Long::sum);
                state.put(NEXT, r.offset() + 1);
                counts.add(new SourceRecord(source, Map.copyOf(state), "counts",
                        Schema.STRING_SCHEMA, r.key(), Schema.STRING_SCHEMA, count + " " + r.value()));
            }
            return counts;
        }

        @Override
        public void stop() {
            if (consumer != null) {
                consumer.close();
            }
        }

        @Override
        public String version() {
            return "1";
        }
    }
}
