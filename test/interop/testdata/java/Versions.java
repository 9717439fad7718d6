import org.apache.kafka.common.protocol.ApiKeys;

/** Prints the key, and the oldest and latest stable version, of each API that Kafka's broker serves. */
public class Versions {
    public static void main(String[] args) {
        for (var api : ApiKeys.brokerApis()) {
            if (api.hasValidVersion()) {
                System.out.println(api.id + " " + api.oldestVersion() + " " + api.latestVersion(false));
            }
        }
    }
}
