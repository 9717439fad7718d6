import java.io.OutputStream;
import java.util.Locale;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;

/**
 * Counts the keys of "words" in lower case, through a repartition topic and a RocksDB store with a changelog. For each
 * record it writes to "counts" the count so far and the record's value. It runs until its input closes.
 */
public class Count {
    public static void main(String[] args) throws Exception {
        var builder = new StreamsBuilder();
        builder.<String, String>stream("words")
                .groupBy((word, value) -> word.toLowerCase(Locale.ROOT))
                .aggregate(() -> "0", (word, value, last) -> Long.parseLong(last.split(" ")[0]) + 1 + " " + value)
                .toStream()
                .to("counts");
        var config = new Brokers(args[0]).config(
                "application.id", "count",
                "state.dir", args[1],
                "processing.guarantee", "exactly_once_v2",
                "default.key.serde", Serdes.StringSerde.class.getName(),
                "default.value.serde", Serdes.StringSerde.class.getName(),
                // Every update is written, so every one can be checked.
                "statestore.cache.max.bytes", "0",
                // DeleteRecords runs between the kills too.
                "repartition.purge.interval.ms", "1000",
                // A restart takes the place of the killed member, and need not wait out its session.
                "group.instance.id", "only");
        var streams = new KafkaStreams(builder.build(), new StreamsConfig(config));
        streams.setStateListener((state, before) -> {
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
        System.in.transferTo(OutputStream.nullOutputStream());
        Runtime.getRuntime().halt(0);
    }
}
