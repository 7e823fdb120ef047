import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Access control, with the client's own signatures. harness/access.py makes the accounts. */
@SuppressWarnings("deprecation") // The pull consumer and the producer's lookups are deprecated, yet widely used.
final class Signatures {
    private static final int NO_PERMISSION = 16;
    /** A topic that no account is given. */
    private static final String FOREIGN = "warm-up";

    private Signatures() {}

    static void accounts(Stage stage) throws Exception {
        SessionCredentials keys = new SessionCredentials(stage.topic, stage.topic + "-秘密");
        RPCHook signer = new AclClientRPCHook(keys);
        DefaultMQPushConsumer consumer =
            stage.configure(new DefaultMQPushConsumer(stage.group, signer, new AllocateMessageQueueAveragely()));
        consumer.setPollNameServerInterval(500);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(stage.topic, "*");
        Inbox inbox = new Inbox(consumer)
            .start((message, context) -> !Stage.body(message).equals("retried") || message.getReconsumeTimes() > 0);

        DefaultMQProducer producer = producer(stage, signer);
        Message keyed = Stage.with(stage.message("retried"), "note", "é \"界\" \\ 😀");
        keyed.setKeys("key");
        SendResult sent = Stage.acknowledged(producer.send(keyed));
        Stage.acknowledged(producer.send(List.of(stage.message("batch 1"), stage.message("batch 2"))));
        producer.sendOneway(stage.message("oneway"));
        Stage.acknowledged(producer(stage, binaryWithToken(keys)).send(stage.message("binary")));
        transact(stage, signer);
        inbox.await("retried", 2);
        for (String body : List.of("batch 1", "batch 2", "oneway", "binary", "at once", "on check")) {
            inbox.await(body, 1);
        }
        Check.equal("found by key", List.of("retried"),
            Stage.bodies(producer.queryMessage(stage.topic, "key", 8, 0, Long.MAX_VALUE).getMessageList()));
        for (String id : List.of(sent.getOffsetMsgId(), sent.getMsgId())) {
            Check.equal("found by id", "retried", Stage.body(producer.viewMessage(stage.topic, id)));
        }

        Check.refused("an unsigned send", NO_PERMISSION, () -> stage.send(stage.message("no"), 0));
        DefaultMQProducer guesser = producer(stage, signer(stage.topic, "guess"));
        Check.refused("a wrong secret", NO_PERMISSION, () -> guesser.send(stage.message("no"), stage.queue(0)));
        Check.refused("a send to another topic", NO_PERMISSION, () -> sendAbroad(producer));
        DefaultMQPullConsumer outsider = stage.configure(new DefaultMQPullConsumer("outsiders", signer));
        outsider.start();
        Check.refused("a pull as another group", NO_PERMISSION, () -> outsider.pull(stage.queue(0), "*", 0, 1));
    }

    /** Clients before 5.3 have no such calls. */
    static boolean usersAreInClient() {
        return adminCall("createUser", 4).isPresent();
    }

    static void users(Stage stage) throws Exception {
        DefaultMQAdminExt admin = stage.configure(new DefaultMQAdminExt(signer("runner", "runner-secret"), 15_000));
        admin.start();
        String broker = stage.query("leader-address");
        call(admin, "createUser", broker, "ann", "first", "Normal");
        call(admin, "createAcl", broker, "User:ann", List.of("Topic:" + stage.topic + "*"), List.of("Pub"),
            List.of("127.0.0.0/8"), "Allow");
        DefaultMQProducer ann = producer(stage, signer("ann", "first"));
        Stage.acknowledged(ann.send(stage.message("yes")));
        Check.refused("a send to another topic", NO_PERMISSION, () -> sendAbroad(ann));
        Check.equal("the users", 2, ((List<?>) call(admin, "listUser", broker, null)).size());
        Check.that("ann to have rules", call(admin, "getAcl", broker, "User:ann") != null);

        call(admin, "updateUser", broker, "ann", "second", null, null);
        Check.refused("an old password", NO_PERMISSION, () -> ann.send(stage.message("no"), stage.queue(0)));
        Stage.acknowledged(producer(stage, signer("ann", "second")).send(stage.message("yes")));
        call(admin, "deleteUser", broker, "ann");
        Check.equal("a deleted user", null, call(admin, "getUser", broker, "ann"));
    }

    private static RPCHook signer(String accessKey, String secretKey) {
        return new AclClientRPCHook(new SessionCredentials(accessKey, secretKey));
    }

    private static RPCHook binaryWithToken(SessionCredentials keys) {
        return new AclClientRPCHook(new SessionCredentials(keys.getAccessKey(), keys.getSecretKey(), "token")) {
            @Override
            public void doBeforeRequest(String address, RemotingCommand request) {
                request.setSerializeTypeCurrentRPC(SerializeType.ROCKETMQ);
                super.doBeforeRequest(address, request);
            }
        };
    }

    private static DefaultMQProducer producer(Stage stage, RPCHook signer) throws Exception {
        return stage.start(new DefaultMQProducer(stage.group + "-producer", signer));
    }

    private static void sendAbroad(DefaultMQProducer producer) throws Exception {
        producer.send(new Message(FOREIGN, "no".getBytes(UTF_8)), Stage.soleQueue(FOREIGN));
    }

    private static void transact(Stage stage, RPCHook signer) throws Exception {
        TransactionMQProducer producer = new TransactionMQProducer(stage.group + "-books", signer);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object decision) {
                return (LocalTransactionState) decision;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                boolean isItsTurn = Stage.body(message).equals("on check");
                return isItsTurn ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.UNKNOW;
            }
        });
        stage.start(producer);
        producer.sendMessageInTransaction(stage.message("at once"), LocalTransactionState.COMMIT_MESSAGE);
        producer.sendMessageInTransaction(stage.message("on check"), LocalTransactionState.UNKNOW);
    }

    private static Optional<Method> adminCall(String name, int parameters) {
        return Arrays.stream(DefaultMQAdminExt.class.getMethods())
            .filter(method -> method.getName().equals(name) && method.getParameterCount() == parameters)
            .findFirst();
    }

    private static Object call(DefaultMQAdminExt admin, String name, Object... arguments) throws Exception {
        return adminCall(name, arguments.length).orElseThrow().invoke(admin, arguments);
    }
}
