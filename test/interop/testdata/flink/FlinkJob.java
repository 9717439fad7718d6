import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.Optional;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * Counts the keys of "words" on a MiniCluster. For each record it writes to "counts" the count so far and the record's
 * value, through the exactly-once sink with its defaults. It resumes from the last checkpoint in the given folder.
 */
public class FlinkJob {
    public static void main(String[] args) throws Exception {
        String brokers = args[0], dir = args[1];
        var config = new Configuration();
        config.setString("execution.checkpointing.dir", Path.of(dir).toUri().toString());
        config.setString("execution.checkpointing.interval", "500 ms");
        config.setString("execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION");
        lastCheckpoint(dir).ifPresent(last -> config.setString("execution.state-recovery.path", last.toUri().toString()));
        config.setString("rest.bind-port", "0");
        for (var host : new String[] {"rest.address", "rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host"}) {
            config.setString(host, "127.0.0.1");
        }

        var source = KafkaSource.<Tuple3<String, Long, String>>builder()
                .setBootstrapServers(brokers)
                .setTopics("words")
                .setGroupId("flink")
                .setDeserializer(new Words())
                .build();
        var sink = KafkaSink.<Tuple3<String, Long, String>>builder()
                .setBootstrapServers(brokers)
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix("flink")
                .setRecordSerializer((count, context, time) ->
                        new ProducerRecord<>("counts", count.f0.getBytes(UTF_8), (count.f1 + " " + count.f2).getBytes(UTF_8)))
                .build();
        var env = StreamExecutionEnvironment.createLocalEnvironment(2, config);
        env.fromSource(source, WatermarkStrategy.noWatermarks(), "words")
                .keyBy(word -> word.f0, Types.STRING)
                .reduce((last, word) -> Tuple3.of(word.f0, last.f1 + 1, word.f2))
                .map(new Hold(dir))
                .sinkTo(sink);
        env.execute();
    }

    /** Each run of the job has a folder, with a folder "chk-N" for a checkpoint. Its metadata is written last. */
    static Optional<Path> lastCheckpoint(String dir) throws IOException {
        try (var files = Files.find(Path.of(dir), 3, (file, attributes) -> file.endsWith("_metadata"))) {
            return files.map(Path::getParent).max(Comparator.comparingLong(FlinkJob::number));
        }
    }

    static long number(Path checkpoint) {
        return Long.parseLong(checkpoint.getFileName().toString().substring("chk-".length()));
    }

    /** Reads a record as its key, a count of 1, and its value. */
    static class Words implements KafkaRecordDeserializationSchema<Tuple3<String, Long, String>> {
        @Override
        public void deserialize(ConsumerRecord<byte[], byte[]> r, Collector<Tuple3<String, Long, String>> out) {
            out.collect(Tuple3.of(new String(r.key(), UTF_8), 1L, new String(r.value(), UTF_8)));
        }

        @Override
        public TypeInformation<Tuple3<String, Long, String>> getProducedType() {
            return Types.TUPLE(Types.STRING, Types.LONG, Types.STRING);
        }
    }

    /**
     * While the file "hold" exists, stops the sink's thread between a checkpoint and the commit of its transaction.
     * It creates "held" once that checkpoint is complete, after which only the job's next run can commit the records.
     */
    static class Hold implements MapFunction<Tuple3<String, Long, String>, Tuple3<String, Long, String>>,
            CheckpointedFunction, CheckpointListener {
        private final String dir;
        private boolean written;
        /** The last checkpoint, if its transaction has records and is not committed. Otherwise 0. */
        private long uncommitted;

        Hold(String dir) {
            this.dir = dir;
        }

        @Override
        public Tuple3<String, Long, String> map(Tuple3<String, Long, String> count) throws Exception {
            if (uncommitted > 0 && Files.exists(Path.of(dir, "hold"))) {
                while (!complete(uncommitted)) {
                    Thread.sleep(10);
                }
                Files.writeString(Path.of(dir, "held"), "");
                Thread.currentThread().join();
            }
            written = true;
            return count;
        }

        private boolean complete(long checkpoint) throws IOException {
            try {
                return lastCheckpoint(dir).filter(last -> number(last) >= checkpoint).isPresent();
            } catch (UncheckedIOException e) {
                return false; // Flink deleted an older checkpoint during the search
            }
        }

        @Override
        public void snapshotState(FunctionSnapshotContext context) {
            uncommitted = written ? context.getCheckpointId() : 0;
            written = false;
        }

        @Override
        public void notifyCheckpointComplete(long checkpoint) {
            if (checkpoint >= uncommitted) {
                uncommitted = 0;
            }
        }

        @Override
        public void initializeState(FunctionInitializationContext context) {}
    }
}
