import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.util.List;
import org.apache.kafka.clients.admin.TransactionState;
import org.apache.kafka.clients.producer.PreparedTxnState;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.*;
import org.apache.kafka.common.message.EndTxnRequestData;
import org.apache.kafka.common.message.InitProducerIdRequestData;
import org.apache.kafka.common.requests.*;
import org.apache.kafka.common.resource.*;

/**
 * Completes what another program has prepared under the ids "kept" and "terminated", given the first one's token.
 * KafkaProducer never sends InitProducerId 6, so this uses Kafka's message classes on a socket. The cluster has one broker.
 */
public class TwoPhase {
    public static void main(String[] args) throws Exception {
        var brokers = new Brokers(args[0]);
        var token = new PreparedTxnState(args[1]);
        try (var admin = brokers.admin()) {
            var open = admin.describeTransactions(List.of("kept")).description("kept").get();
            Brokers.expect("its state", open.state(), TransactionState.ONGOING);
            Brokers.expect("the listed ids", admin.listTransactions().all().get().size(), 2);
            admin.forceTerminateTransaction("terminated").result().get();

            var acl = new AclBinding(new ResourcePattern(ResourceType.TRANSACTIONAL_ID, "kept", PatternType.LITERAL),
                    new AccessControlEntry("User:shop", "*", AclOperation.TWO_PHASE_COMMIT, AclPermissionType.ALLOW));
            admin.createAcls(List.of(acl)).all().get();
            Brokers.expect("the ACLs", List.copyOf(admin.describeAcls(acl.toFilter()).values().get()), List.of(acl));
        }

        var init = new InitProducerIdRequestData().setTransactionalId("kept").setTransactionTimeoutMs(1).setEnable2Pc(true).setKeepPreparedTxn(true);
        var kept = ((InitProducerIdResponse) ask(args[0], new InitProducerIdRequest.Builder(init).build((short) 6))).data();
        Brokers.expect("the kept transaction", kept.ongoingTxnProducerId() + ":" + kept.ongoingTxnProducerEpoch(), token.toString());
        var end = new EndTxnRequestData().setTransactionalId("kept").setProducerId(kept.producerId()).setProducerEpoch(kept.producerEpoch()).setCommitted(true);
        var ended = ((EndTxnResponse) ask(args[0], new EndTxnRequest.Builder(end, true).build((short) 5))).data();
        Brokers.expect("the commit's error", ended.errorCode(), (short) 0);

        // The setting changes nothing in this release of the client. If this fails, the client has learned KIP-939.
        try (var producer = brokers.producer("transactional.id", "java", "transaction.two.phase.commit.enable", "true"); var admin = brokers.admin()) {
            producer.initTransactions();
            producer.beginTransaction();
            producer.send(new ProducerRecord<>("ledger", "java"));
            producer.commitTransaction();
            Brokers.expect("its timeout", admin.describeTransactions(List.of("java")).description("java").get().transactionTimeoutMs(), 60_000L);
        }
        try (var reader = brokers.consumer("isolation.level", "read_committed")) {
            reader.assign(List.of(new TopicPartition("ledger", 0)));
            Brokers.expect("the records", Brokers.values(Brokers.take(reader, 2)), List.of("kept", "java"));
        }
    }

    static AbstractResponse ask(String address, AbstractRequest request) throws Exception {
        try (var socket = new Socket(address.split(":")[0], Integer.parseInt(address.split(":")[1]))) {
            var header = new RequestHeader(request.apiKey(), request.version(), "two-phase", 1);
            var frame = request.serializeWithHeader(header);
            var out = new DataOutputStream(socket.getOutputStream());
            out.writeInt(frame.remaining());
            out.write(frame.array(), frame.arrayOffset() + frame.position(), frame.remaining());
            var in = new DataInputStream(socket.getInputStream());
            return AbstractResponse.parseResponse(ByteBuffer.wrap(in.readNBytes(in.readInt())), header);
        }
    }
}
