import java.util.List;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;

/** A transaction that outlasts its timeout stops holding readers back, and cannot commit. */
public class Expiry {
    public static void main(String[] args) throws Exception {
        var brokers = new Brokers(args[0]);
        var partition = new TopicPartition("expiry", 0);
        brokers.create(partition.topic(), 1);
        try (var slow = brokers.producer("transactional.id", "slow", "transaction.timeout.ms", "3000");
                var reader = brokers.consumer("isolation.level", "read_committed")) {
            slow.initTransactions();
            slow.beginTransaction();
            slow.send(new ProducerRecord<>(partition.topic(), "expired")).get();
            brokers.send(partition.topic(), List.of("plain"));
            reader.assign(List.of(partition));
            Brokers.expect("the records", Brokers.values(Brokers.take(reader, 1)), List.of("plain"));
            Brokers.expectFailure(KafkaException.class, slow::commitTransaction);
        }
    }
}
