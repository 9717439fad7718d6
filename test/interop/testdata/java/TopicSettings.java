import com.fasterxml.jackson.databind.ObjectMapper;
import java.util.ArrayList;
import java.util.List;
import java.util.TreeMap;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.config.ConfigException;
import org.apache.kafka.storage.internals.log.LogConfig;

/** Prints Kafka's topic settings as JSON, each with those of the arguments that Kafka accepts as its value. */
public class TopicSettings {
    public record Setting(String type, String fallback, List<String> accepted) {}

    public static void main(String[] candidates) throws Exception {
        var settings = new TreeMap<String, Setting>();
        for (var name : LogConfig.nonInternalConfigNames()) {
            var key = LogConfig.configKeys().get(name);
            var accepted = new ArrayList<String>();
            for (var candidate : candidates) {
                try {
                    var value = ConfigDef.parseType(name, candidate, key.type);
                    if (key.validator != null) {
                        key.validator.ensureValid(name, value);
                    }
                    accepted.add(candidate);
                } catch (ConfigException refused) {
                    // It is left out.
                }
            }
            settings.put(name, new Setting(key.type.name(), ConfigDef.convertToString(key.defaultValue, key.type), accepted));
        }
        System.out.println(new ObjectMapper().writeValueAsString(settings));
    }
}
