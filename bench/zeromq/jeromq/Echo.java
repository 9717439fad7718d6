import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import org.zeromq.SocketType;
import org.zeromq.ZContext;
import org.zeromq.ZFrame;
import org.zeromq.ZMQ;
import org.zeromq.ZMsg;

/** The echo server on JeroMQ. */
public class Echo {
    static final ZContext context = new ZContext();

    public static void main(String[] args) {
        String mechanism = args[1];
        ZMQ.Socket zap = context.createSocket(SocketType.REP);
        zap.bind("inproc://zeromq.zap.01");
        List<SocketType> types = switch (args[0]) {
            case "req-rep" -> List.of(SocketType.REP);
            case "pair" -> List.of(SocketType.PAIR);
            case "push-pull" -> List.of(SocketType.PULL, SocketType.PUSH);
            case "pub-sub" -> List.of(SocketType.SUB, SocketType.PUB);
            default -> throw new IllegalArgumentException("unknown pattern " + args[0]);
        };
        ZMQ.Socket in = bound(types.get(0), mechanism);
        ZMQ.Socket out = types.size() == 1 ? in : bound(types.get(1), mechanism);
        System.out.println(in.getLastEndpoint() + " " + out.getLastEndpoint() + " JeroMQ "
            + System.getProperty("jeromq.version") + " on Java " + Runtime.version());
        new Thread(() -> authenticate(zap, mechanism)).start();
        while (true) {
            out.send(in.recv());
        }
    }

    static ZMQ.Socket bound(SocketType type, String mechanism) {
        ZMQ.Socket socket = context.createSocket(type);
        socket.setHWM(Integer.parseInt(System.getenv("ECHO_HWM")));
        if (type == SocketType.SUB) {
            socket.subscribe("");
        }
        switch (mechanism) {
            case "NULL" -> { }
            case "PLAIN" -> socket.setPlainServer(true);
            case "CURVE" -> {
                socket.setCurveServer(true);
                socket.setCurveSecretKey(System.getenv("ECHO_SECRET_KEY").getBytes(UTF_8));
            }
            default -> throw new IllegalArgumentException("unknown mechanism " + mechanism);
        }
        socket.bind("tcp://127.0.0.1:*");
        return socket;
    }

    /** Answers JeroMQ's requests to check credentials (RFC 27). */
    static void authenticate(ZMQ.Socket zap, String mechanism) {
        final int requestId = 1, credentials = 6;
        while (true) {
            ZFrame[] request = ZMsg.recvMsg(zap).toArray(new ZFrame[0]);
            boolean admitted = mechanism.equals("PLAIN")
                ? request[credentials].streq("bench") && request[credentials + 1].streq(System.getenv("ECHO_PASSWORD"))
                : ZMQ.Curve.z85Encode(request[credentials].getData()).equals(System.getenv("ECHO_CLIENT_KEY"));
            ZMsg.newStringMsg("1.0", request[requestId].getString(UTF_8), admitted ? "200" : "400", "", "", "").send(zap);
        }
    }
}
