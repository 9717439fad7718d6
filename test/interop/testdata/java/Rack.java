import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** A consumer in the rack of broker 2, which follows broker 1 in the empty topic "near". */
public class Rack {
    static final TopicPartition NEAR = new TopicPartition("near", 0);

    public static void main(String[] args) throws Exception {
        var brokers = new Brokers(args[0]);
        try (var consumer = brokers.consumer("client.rack", "zone-2", "fetch.max.wait.ms", "50"); var admin = brokers.admin()) {
            consumer.assign(List.of(NEAR));
            brokers.send(NEAR.topic(), Brokers.numbers(0, 100));
            Brokers.expect("the first records", Brokers.values(Brokers.take(consumer, 100)), Brokers.numbers(0, 100));
            Brokers.await("the follower", () -> consumer.poll(Brokers.POLL).isEmpty() && readsFrom(consumer) == 2);
            brokers.send(NEAR.topic(), Brokers.numbers(100, 200));
            Brokers.expect("the follower's", Brokers.values(Brokers.take(consumer, 100)), Brokers.numbers(100, 200));

            // A follower does not serve a topic with a delay, so it sends the consumer back.
            var delay = new AlterConfigOp(new ConfigEntry("delay.ms", "1"), AlterConfigOp.OpType.SET);
            var topic = new ConfigResource(ConfigResource.Type.TOPIC, NEAR.topic());
            admin.incrementalAlterConfigs(Map.of(topic, List.of(delay))).all().get();
            brokers.send(NEAR.topic(), Brokers.numbers(200, 300));
            Brokers.expect("the leader's", Brokers.values(Brokers.take(consumer, 100)), Brokers.numbers(200, 300));
            Brokers.expect("still at the follower", readsFrom(consumer) == 2, false);
        }
    }

    static int readsFrom(KafkaConsumer<String, String> consumer) {
        return consumer.metrics().entrySet().stream()
                .filter(metric -> metric.getKey().name().equals("preferred-read-replica"))
                .map(metric -> ((Number) metric.getValue().metricValue()).intValue())
                .findAny().orElse(-1);
    }
}
