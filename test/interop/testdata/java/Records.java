import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RecordTooLargeException;
import org.apache.kafka.common.header.internals.RecordHeaders;

/** The producer, and a consumer outside any group. */
public class Records {
    public static void main(String[] args) throws Exception {
        var brokers = new Brokers(args[0]);
        codecs(brokers);
        fields(brokers);
    }

    static void codecs(Brokers brokers) throws Exception {
        var partition = new TopicPartition("codecs", 0);
        brokers.create(partition.topic(), 1);
        int sent = 0;
        for (var codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
            brokers.send(partition.topic(), Brokers.numbers(sent, sent += 1000), "compression.type", codec);
        }
        try (var consumer = brokers.consumer(); var admin = brokers.admin()) {
            consumer.assign(List.of(partition));
            Brokers.expect("the records", Brokers.values(Brokers.take(consumer, sent)), Brokers.numbers(0, sent));

            admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(4500))).all().get();
            consumer.seek(partition, 10);
            Brokers.expect("those left", Brokers.values(Brokers.take(consumer, 500)), Brokers.numbers(4500, sent));
        }
    }

    static void fields(Brokers brokers) throws Exception {
        // The topic is created by its first use.
        var partition = new TopicPartition("fields", 1);
        long now = System.currentTimeMillis();
        var headers = new RecordHeaders().add("a", new byte[] {1}).add("a", null);
        try (var producer = brokers.producer("max.request.size", "4000000"); var consumer = brokers.consumer()) {
            producer.send(new ProducerRecord<>(partition.topic(), 1, now - 10, null, "first"));
            var last = producer.send(new ProducerRecord<>(partition.topic(), 1, now, "ключ", null, headers));
            Brokers.expect("the offset", last.get().offset(), 1L);
            var large = new ProducerRecord<String, String>(partition.topic(), "x".repeat(2 << 20));
            Brokers.expectFailure(RecordTooLargeException.class, () -> producer.send(large).get());

            consumer.assign(List.of(partition));
            consumer.seek(partition, consumer.offsetsForTimes(Map.of(partition, now - 5)).get(partition).offset());
            var got = Brokers.take(consumer, 1).get(0);
            Brokers.expect("the key", got.key(), "ключ");
            Brokers.expect("the value", got.value(), null);
            Brokers.expect("the headers", got.headers(), headers);
            Brokers.expect("the time", got.timestamp(), now);
        }
    }
}
