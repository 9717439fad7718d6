import java.io.IOException;
import java.io.OutputStream;
import java.util.List;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * Copies "words" to "counts" in transactions, as a member in the new group protocol, and writes each value twice. Any
 * error that the clients do not deal with themselves ends it, as does the end of its input.
 */
public class Copy {
    public static void main(String[] args) {
        var brokers = new Brokers(args[0]);
        new Thread(Copy::haltWithInput).start();
        try (var consumer = brokers.consumer("group.id", "copy", "group.protocol", "consumer",
                        "enable.auto.commit", "false", "isolation.level", "read_committed");
                var producer = brokers.producer("transactional.id", "copy")) {
            producer.initTransactions();
            consumer.subscribe(List.of("words"));
            while (true) {
                var records = consumer.poll(Brokers.POLL);
                if (records.isEmpty()) {
                    continue;
                }
                producer.beginTransaction();
                for (var r : records) {
                    producer.send(new ProducerRecord<>("counts", r.key(), r.value() + " " + r.value()));
                }
                producer.flush();
                producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
                producer.commitTransaction();
            }
        } catch (RuntimeException e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    static void haltWithInput() {
        try {
            System.in.transferTo(OutputStream.nullOutputStream());
        } catch (IOException e) {
            e.printStackTrace();
        }
        Runtime.getRuntime().halt(0);
    }
}
