import java.util.ArrayList;
import java.util.List;
import java.util.regex.Pattern;
import org.apache.kafka.clients.producer.ProducerRecord;

/** A pattern that takes in internal topics reads no staged record, and is not stopped. */
public class Patterns {
    public static void main(String[] args) throws Exception {
        var brokers = new Brokers(args[0]);
        var name = "patterns-" + args[1];
        brokers.create(name, 1);
        try (var producer = brokers.producer()) {
            for (var delay : List.of("3600000", "0")) {
                var record = new ProducerRecord<String, String>("__delay." + name, delay);
                record.headers().add("x-delay", delay.getBytes());
                producer.send(record).get();
            }
        }

        String[] settings = {"group.id", name, "group.protocol", args[1], "exclude.internal.topics", "false"};
        try (var consumer = brokers.consumer(settings)) {
            consumer.subscribe(Pattern.compile("__.*|" + name));
            var read = new ArrayList<String>();
            Brokers.await("the end of every partition", () -> {
                consumer.poll(Brokers.POLL).forEach(r -> read.add(r.topic() + " " + r.value()));
                return !read.isEmpty()
                        && consumer.assignment().stream().allMatch(p -> consumer.currentLag(p).orElse(1) == 0);
            });
            Brokers.expect("the records", read, List.of(name + " 0"));
            var staging = consumer.assignment().stream().anyMatch(p -> p.topic().equals("__delay." + name));
            Brokers.expect("whether the pattern matched the staging topic", staging || args[1].equals("consumer"), true);
            consumer.commitSync();
        }
    }
}
