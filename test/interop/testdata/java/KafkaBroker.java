import kafka.Kafka;
import kafka.tools.StorageTool;
import org.apache.kafka.common.Uuid;

/** Formats the storage of a Kafka broker with the given file of settings, and runs the broker. */
public class KafkaBroker {
    public static void main(String[] args) {
        String[] format = {"format", "--cluster-id=" + Uuid.randomUuid(), "--config", args[0]};
        StorageTool.execute(format, System.out);
        Kafka.main(args);
    }
}
