import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.TransactionState;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.ProducerFencedException;

/** Commits, aborts and fencing, with the offsets of a group in the given protocol. */
public class Transactions {
    public static void main(String[] args) throws Exception {
        var brokers = new Brokers(args[0]);
        String protocol = args[1], id = "copier-" + protocol;
        var in = new TopicPartition(id + "-in", 0);
        var out = new TopicPartition(id + "-out", 0);
        brokers.create(in.topic(), 1);
        brokers.create(out.topic(), 1);
        brokers.send(in.topic(), Brokers.numbers(0, 3));

        try (var admin = brokers.admin();
                var source = brokers.consumer(
                        "group.id", id, "group.protocol", protocol, "enable.auto.commit", "false");
                var reader = brokers.consumer("isolation.level", "read_committed");
                var dirtyReader = brokers.consumer();
                var old = brokers.producer("transactional.id", id);
                var successor = brokers.producer("transactional.id", id)) {
            source.subscribe(List.of(in.topic()));
            Brokers.take(source, 3);
            old.initTransactions();

            begin(old, out, "committed");
            old.sendOffsetsToTransaction(Map.of(in, new OffsetAndMetadata(1)), source.groupMetadata());
            old.commitTransaction();

            begin(old, out, "aborted");
            old.sendOffsetsToTransaction(Map.of(in, new OffsetAndMetadata(2)), source.groupMetadata());
            old.abortTransaction();

            long open = begin(old, out, "fenced");
            old.sendOffsetsToTransaction(Map.of(in, new OffsetAndMetadata(3)), source.groupMetadata());
            Brokers.expect("the last stable offset", reader.endOffsets(List.of(out)).get(out), open);
            var described = admin.describeTransactions(List.of(id)).description(id).get();
            Brokers.expect("the state", described.state(), TransactionState.ONGOING);
            var writer = admin.describeProducers(List.of(out)).partitionResult(out).get().activeProducers().get(0);
            Brokers.expect("the first offset", writer.currentTransactionStartOffset().getAsLong(), open);

            successor.initTransactions();
            Brokers.expectFailure(ProducerFencedException.class, old::commitTransaction);
            begin(successor, out, "last");
            successor.commitTransaction();

            Brokers.expect("the group's offset", source.committed(source.assignment()).get(in).offset(), 1L);
            reader.assign(List.of(out));
            Brokers.expect("committed records", Brokers.values(Brokers.take(reader, 2)), List.of("committed", "last"));
            dirtyReader.assign(List.of(out));
            var all = Brokers.values(Brokers.take(dirtyReader, 4));
            Brokers.expect("all records", all, List.of("committed", "aborted", "fenced", "last"));
        }
    }

    /** Opens a transaction with one record, and returns its offset. */
    static long begin(KafkaProducer<String, String> producer, TopicPartition to, String value) throws Exception {
        producer.beginTransaction();
        return producer.send(new ProducerRecord<>(to.topic(), to.partition(), null, value)).get().offset();
    }
}
