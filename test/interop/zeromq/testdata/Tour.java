import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import org.zeromq.SocketType;
import org.zeromq.ZContext;
import org.zeromq.ZMQ;

/** Uses every endpoint of a gateway through JeroMQ, and fails at the first surprise. */
public class Tour {
    static final int TIMEOUT_MS = 45_000;
    static final int COUNT = 1000;
    static final ZContext context = new ZContext();
    static String mechanism, serverKey, publicKey, secretKey, topic;

    public static void main(String[] args) {
        mechanism = args[0];
        serverKey = args[1];
        publicKey = args[2];
        secretKey = args[3];
        topic = args[4];
        try (context) {
            ZMQ.Socket push = connect(SocketType.PUSH, args[5]);
            ZMQ.Socket dealer = connect(SocketType.DEALER, args[8]);
            send(dealer, "partitions", topic);
            expect(receive(dealer), "ok", "1");
            send(dealer, "produce", topic, "x".repeat(2 << 20));
            ingestToWork(push, args[7]);
            live(push, args[6]);
            requests(args[8]);
            queue(args[8]);
        }
    }

    static String value(int i) {
        return "v".repeat(i == 7 ? 200_000 : i);
    }

    static void ingestToWork(ZMQ.Socket push, String endpoint) {
        send(push, "a topic and no value");
        send(push, topic, "x".repeat(2 << 20));
        for (int i = 0; i < COUNT; i++) {
            send(push, topic, "k" + i, value(i), "from=jeromq");
        }
        ZMQ.Socket pull = connect(SocketType.PULL, endpoint);
        for (int i = 0; i < COUNT; i++) {
            expect(receive(pull), topic, "k" + i, value(i));
        }
    }

    static void live(ZMQ.Socket push, String endpoint) {
        String name = topic + ".live";
        ZMQ.Socket sub = connect(SocketType.SUB, endpoint);
        sub.subscribe(topic + ".");
        try (ZMQ.Poller poller = context.createPoller(1)) {
            poller.register(sub, ZMQ.Poller.POLLIN);
            while (poller.poll(50) == 0) {
                send(push, name, "probe");
            }
        }
        send(push, name, "k", "news");
        List<String> got = receive(sub);
        while (got.equals(List.of(name, "", "probe"))) {
            got = receive(sub);
        }
        expect(got, name, "k", "news");
    }

    static void requests(String endpoint) {
        ZMQ.Socket req = connect(SocketType.REQ, endpoint);
        send(req, "produce", topic, "", "no key");
        expect(receive(req), "ok", "0", "" + COUNT);
        send(req, "fetch", topic, "0", "5", "max=1", "headers=true");
        expect(receive(req), "ok", "6", "5", "k5", value(5), "1", "from=jeromq");
        send(req, "commit", topic, topic, "0", "6");
        expect(receive(req), "ok");
        send(req, "dance");
        expect(receive(req).subList(0, 2), "error", "bad-request");

        ZMQ.Socket dealer = connect(SocketType.DEALER, endpoint);
        send(dealer, "", "committed", topic, topic, "0");
        send(dealer, "partitions", topic);
        expect(receive(dealer), "", "ok", "6");
        expect(receive(dealer), "ok", "1");
    }

    static void queue(String endpoint) {
        ZMQ.Socket req = connect(SocketType.REQ, endpoint);
        String jobs = topic + ".jobs";
        send(req, "produce", jobs, "k", "job");
        expect(receive(req).subList(0, 1), "ok");
        String receipt = null;
        List<String> verdicts = List.of("release", "acknowledge");
        for (int i = 0; i < verdicts.size(); i++) {
            send(req, "take", jobs, jobs, "wait=30s");
            List<String> taken = receive(req);
            receipt = taken.get(1);
            expect(taken, "ok", receipt, "" + (i + 1), "k", "job");
            send(req, verdicts.get(i), receipt);
            expect(receive(req), "ok");
        }
        send(req, "acknowledge", receipt);
        expect(receive(req).subList(0, 2), "error", "not-held");
    }

    static ZMQ.Socket connect(SocketType type, String endpoint) {
        ZMQ.Socket socket = context.createSocket(type);
        socket.setReceiveTimeOut(TIMEOUT_MS);
        socket.setSendTimeOut(TIMEOUT_MS);
        // JeroMQ leaves a few connections in a hundred unpolled, and makes them again after this long.
        socket.setHandshakeIvl(2000);
        socket.setHeartbeatIvl(20);
        socket.setHeartbeatTimeout(TIMEOUT_MS);
        if (mechanism.equals("PLAIN")) {
            socket.setPlainUsername("alice");
            socket.setPlainPassword("sesame");
        } else if (mechanism.equals("CURVE")) {
            socket.setCurveServerKey(serverKey.getBytes(UTF_8));
            socket.setCurvePublicKey(publicKey.getBytes(UTF_8));
            socket.setCurveSecretKey(secretKey.getBytes(UTF_8));
        }
        socket.connect(endpoint);
        return socket;
    }

    static void send(ZMQ.Socket socket, String... frames) {
        for (int i = 0; i < frames.length; i++) {
            if (!socket.send(frames[i], i < frames.length - 1 ? ZMQ.SNDMORE : 0)) {
                throw new AssertionError("a send timed out");
            }
        }
    }

    static List<String> receive(ZMQ.Socket socket) {
        List<String> frames = new ArrayList<>();
        do {
            String frame = socket.recvStr();
            if (frame == null) {
                throw new AssertionError("no message came");
            }
            frames.add(frame);
        } while (socket.hasReceiveMore());
        return frames;
    }

    static void expect(List<String> got, String... want) {
        if (!got.equals(List.of(want))) {
            throw new AssertionError(String.format("got %.300s, want %.300s", got, List.of(want)));
        }
    }
}
