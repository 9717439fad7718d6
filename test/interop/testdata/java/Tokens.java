import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.Metric;
import org.apache.kafka.common.MetricName;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Passes records until it has re-authenticated twice. Arguments: BROKERS TOKEN_URL CA_FILE. */
public class Tokens {
    public static void main(String[] args) throws Exception {
        System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", args[1]);
        try (var admin = Admin.create(as("admin", args))) {
            Brokers.expectFailure(SaslAuthenticationException.class, () -> admin.listTopics().names().get());
        }
        var reading = as("alice", args);
        reading.putAll(Map.of("group.id", "java", "auto.offset.reset", "earliest", "fetch.max.wait.ms", "50"));
        try (var producer = new KafkaProducer<>(as("alice", args), new StringSerializer(), new StringSerializer());
                var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("java"));
            int sent = 0, got = 0;
            for (boolean more = true; more || got < sent; ) {
                more = count(producer.metrics(), "successful-reauthentication") < 2 || count(consumer.metrics(), "successful-reauthentication") < 2;
                for (int i = 0; more && i < 10; i++) {
                    producer.send(new ProducerRecord<>("java", Integer.toString(sent++)));
                }
                for (var record : consumer.poll(Duration.ofMillis(10))) {
                    Brokers.expect("the record", record.value(), Integer.toString(got++));
                }
            }
            Brokers.expect("failures", count(producer.metrics(), "failed-reauthentication") + count(consumer.metrics(), "failed-reauthentication"), 0.0);
        }
    }

    static Map<String, Object> as(String user, String[] args) {
        var config = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", args[0], "security.protocol", "SASL_SSL", "ssl.truststore.type", "PEM", "ssl.truststore.location", args[2],
                "sasl.mechanism", "OAUTHBEARER", "sasl.oauthbearer.token.endpoint.url", args[1],
                "sasl.login.callback.handler.class", "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
                "sasl.oauthbearer.client.credentials.client.id", user, "sasl.oauthbearer.client.credentials.client.secret", "secret"));
        // Clients with equal JAAS settings share a login.
        config.put("sasl.jaas.config", "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required extension_user=" + user + ";");
        return config;
    }

    static double count(Map<MetricName, ? extends Metric> metrics, String name) {
        return metrics.values().stream().filter(m -> m.metricName().name().equals(name + "-total")).mapToDouble(m -> (Double) m.metricValue()).sum();
    }
}
