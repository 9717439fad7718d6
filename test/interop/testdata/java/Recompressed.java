import java.util.List;
import org.apache.kafka.common.TopicPartition;

/** Writes with every codec to a topic of each compression.type that is given, and reads what the broker made of it. */
public class Recompressed {
    public static void main(String[] args) throws Exception {
        var brokers = new Brokers(args[0]);
        for (var topic : List.of(args).subList(1, args.length)) {
            int sent = 0;
            for (var codec : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
                brokers.send(topic, Brokers.numbers(sent, sent += 10_000), "compression.type", codec, "batch.size", "200000", "linger.ms", "100");
            }
            try (var consumer = brokers.consumer()) {
                consumer.assign(List.of(new TopicPartition(topic, 0)));
                Brokers.expect("the records of " + topic, Brokers.values(Brokers.take(consumer, sent)), Brokers.numbers(0, sent));
            }
        }
    }
}
