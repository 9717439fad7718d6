import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs one main class after another, since starting a JVM takes longer than most of them do. Each line of input is a
 * Call in JSON, and is answered with a line that is its Result.
 */
public class Launcher {
    public record Call(String main, String[] args, String stdin) {}

    public record Result(int status, String stdout, String stderr) {}

    /** Unwinds a program that asks to exit. */
    static class Exited extends Error {}

    // A logger keeps the stream that it first sees, so these serve all calls.
    static final ByteArrayOutputStream stdout = new ByteArrayOutputStream();
    static final ByteArrayOutputStream stderr = new ByteArrayOutputStream();

    public static void main(String[] args) throws Exception {
        var calls = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var results = System.out;
        System.setOut(new PrintStream(stdout, true, UTF_8));
        System.setErr(new PrintStream(stderr, true, UTF_8));
        Exit.setShutdownHookAdder((name, hook) -> {});
        var json = new ObjectMapper();
        for (String line; (line = calls.readLine()) != null; ) {
            results.println(json.writeValueAsString(run(json.readValue(line, Call.class))));
        }
        Runtime.getRuntime().halt(0);
    }

    static Result run(Call call) throws ReflectiveOperationException {
        stdout.reset();
        stderr.reset();
        System.setIn(new ByteArrayInputStream(call.stdin().getBytes(UTF_8)));
        var status = new AtomicReference<Integer>();
        Exit.setExitProcedure((code, message) -> {
            status.compareAndSet(null, code);
            throw new Exited();
        });
        try {
            Class.forName(call.main()).getMethod("main", String[].class).invoke(null, (Object) call.args());
        } catch (InvocationTargetException e) {
            if (status.compareAndSet(null, 1)) {
                e.getCause().printStackTrace();
            }
        }
        status.compareAndSet(null, 0);
        return new Result(status.get(), stdout.toString(UTF_8), stderr.toString(UTF_8));
    }
}
