import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Makes clients of a cluster. Settings are names and values in turn, and all others keep their defaults. */
record Brokers(String bootstrap) {
    static final Duration POLL = Duration.ofMillis(50);
    /** Generous, since it only decides how soon a broken test fails. */
    static final Duration PATIENCE = Duration.ofSeconds(90);

    Map<String, Object> config(String... settings) {
        var config = new HashMap<String, Object>(Map.of("bootstrap.servers", bootstrap));
        for (int i = 0; i < settings.length; i += 2) {
            config.put(settings[i], settings[i + 1]);
        }
        return config;
    }

    Admin admin() {
        return Admin.create(config());
    }

    KafkaProducer<String, String> producer(String... settings) {
        return new KafkaProducer<>(config(settings), new StringSerializer(), new StringSerializer());
    }

    /** Returns a consumer that starts at the beginning. */
    KafkaConsumer<String, String> consumer(String... settings) {
        var config = config(settings);
        config.put("auto.offset.reset", "earliest");
        return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    }

    void create(String topic, int partitions) throws Exception {
        try (var admin = admin()) {
            admin.createTopics(List.of(new NewTopic(topic, partitions, (short) 3))).all().get();
        }
    }

    /** Writes records whose keys are their values. */
    void send(String topic, List<String> values, String... settings) throws Exception {
        try (var producer = producer(settings)) {
            for (var sent : values.stream().map(v -> producer.send(new ProducerRecord<>(topic, v, v))).toList()) {
                sent.get();
            }
        }
    }

    /** Returns strings that sort in the order of their numbers. */
    static List<String> numbers(int from, int to) {
        return IntStream.range(from, to).mapToObj("%05d"::formatted).toList();
    }

    static List<ConsumerRecord<String, String>> take(KafkaConsumer<String, String> consumer, int count)
            throws Exception {
        var records = new ArrayList<ConsumerRecord<String, String>>();
        await(count + " records", () -> {
            consumer.poll(POLL).forEach(records::add);
            return records.size() >= count;
        });
        return records;
    }

    static List<String> values(List<ConsumerRecord<String, String>> records) {
        return records.stream().map(ConsumerRecord::value).toList();
    }

    static List<String> sorted(List<String> values) {
        return values.stream().sorted().toList();
    }

    /** Repeats a step that itself waits, until it returns true. */
    static void await(String what, Callable<Boolean> step) throws Exception {
        var deadline = Instant.now().plus(PATIENCE);
        while (!step.call()) {
            if (Instant.now().isAfter(deadline)) {
                throw new AssertionError("gave up waiting for " + what);
            }
        }
    }

    static void expect(String what, Object got, Object want) {
        if (!Objects.equals(got, want)) {
            throw new AssertionError("%s: got %s, want %s".formatted(what, got, want));
        }
    }

    interface Action {
        void run() throws Exception;
    }

    /** Requires an exception of a kind, or one that it caused. */
    static void expectFailure(Class<? extends Exception> kind, Action action) {
        try {
            action.run();
        } catch (Exception e) {
            for (Throwable cause = e; cause != null; cause = cause.getCause()) {
                if (kind.isInstance(cause)) {
                    return;
                }
            }
            throw new AssertionError("want " + kind, e);
        }
        throw new AssertionError("succeeded, want " + kind);
    }
}
