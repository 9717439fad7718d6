import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;

/** Clients over their quotas are slowed, see that in their metrics, and lose nothing. */
public class Quotas {
    public static void main(String[] args) throws Exception {
        var brokers = new Brokers(args[0]);
        brokers.create("quotas", 1);
        try (var admin = brokers.admin()) {
            var entity = new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, "limited"));
            admin.alterClientQuotas(List.of(new ClientQuotaAlteration(entity, List.of(
                    new ClientQuotaAlteration.Op("producer_byte_rate", 100_000.0),
                    new ClientQuotaAlteration.Op("consumer_byte_rate", 100_000.0))))).all().get();
        }
        // One second's burst, one request on credit, and one that has to wait for two seconds.
        var values = List.of("a".repeat(300_000), "b");
        try (var producer = brokers.producer("client.id", "limited")) {
            long began = System.nanoTime();
            for (var value : values) {
                producer.send(new ProducerRecord<>("quotas", value)).get();
            }
            Brokers.expect("slowed", System.nanoTime() - began >= 2e9, true);
            Brokers.expect("retries", metric(producer.metrics(), "record-retry-total"), 0.0);
            Brokers.expect("the producer was told", metric(producer.metrics(), "produce-throttle-time-max") > 0, true);
        }
        try (var consumer = brokers.consumer("client.id", "limited", "group.id", "quotas")) {
            consumer.subscribe(List.of("quotas"));
            Brokers.expect("all was read", Brokers.values(Brokers.take(consumer, values.size())).equals(values), true);
            consumer.commitSync();
            Brokers.expect("the consumer was told", metric(consumer.metrics(), "fetch-throttle-time-max") > 0, true);
        }
    }

    static double metric(Map<MetricName, ? extends Metric> metrics, String name) {
        return metrics.values().stream().filter(m -> m.metricName().name().equals(name))
                .mapToDouble(m -> (double) m.metricValue()).max().orElseThrow();
    }
}
