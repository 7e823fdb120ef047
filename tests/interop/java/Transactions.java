import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Half messages, their decisions, and the broker's check-backs. */
@SuppressWarnings("deprecation") // Only the producer's inner part sends a decision on demand.
final class Transactions implements TransactionListener {
    private static final int NO_PERMISSION = 16;
    /** The default {@code transactionCheckMax}. */
    private static final int CHECK_LIMIT = 15;

    private record Asked(MessageExt message, long millis) {}

    private final Stage stage;
    private final TransactionMQProducer producer;
    private final Queue<Asked> asked = new ConcurrentLinkedQueue<>();
    /** What a check-back is told, by body. A body that is missing is still undecided. */
    private final Map<String, LocalTransactionState> outcomes = new ConcurrentHashMap<>();

    /** A producer of the scenario's group, which the broker has heard from. */
    private Transactions(Stage stage) throws MQClientException {
        this.stage = stage;
        producer = new TransactionMQProducer(stage.group);
        producer.setTransactionListener(this);
        MQClientInstance client = stage.start(producer).getDefaultMQProducerImpl().getMqClientFactory();
        client.updateTopicRouteInfoFromNameServer(stage.topic);
        client.sendHeartbeatToAllBrokerWithLock();
    }

    static void decisions(Stage stage) throws Exception {
        Transactions local = new Transactions(stage);
        local.send(stage.message("rolled back"), ROLLBACK_MESSAGE);
        local.send(stage.message("open"), UNKNOW);
        Message message = Stage.with(stage.message("committed"), "colour", "red");
        message.setTags("tag");
        SendResult sent = local.send(message, COMMIT_MESSAGE);

        MessageExt committed = local.expectStored("committed").get(0);
        Check.equal("id, queue, tag and property",
            List.of(sent.getMsgId(), sent.getMessageQueue().getQueueId(), "tag", "red"),
            Arrays.asList(committed.getMsgId(), committed.getQueueId(), committed.getTags(),
                committed.getProperty("colour")));
        Check.equal("the transaction bits of its flag", 8, committed.getSysFlag() & 12);
        local.awaitChecks("open", 2);
        local.expectStored("committed");
    }

    /** The sender is gone, so another member of its group must be asked. */
    static void checkBack(Stage stage) throws Exception {
        Transactions survivor = new Transactions(stage);
        survivor.outcomes.putAll(
            Map.of("commit", COMMIT_MESSAGE, "roll back", ROLLBACK_MESSAGE, "immune", COMMIT_MESSAGE));
        Transactions sender = new Transactions(stage);
        SendResult sent = sender.send(stage.message("commit"), UNKNOW);
        sender.send(stage.message("roll back"), UNKNOW);
        sender.producer.shutdown();
        MessageExt question = survivor.awaitChecks("commit", 1).get(0).message();
        Check.equal("the topic and transaction asked about", List.of(stage.topic, sent.getMsgId()),
            List.of(question.getTopic(), question.getTransactionId()));
        survivor.awaitChecks("roll back", 1);

        long sentAt = System.currentTimeMillis();
        survivor.send(Stage.with(stage.message("immune"), "CHECK_IMMUNITY_TIME_IN_SECONDS", 4), UNKNOW);
        long wait = survivor.awaitChecks("immune", 1).get(0).millis() - sentAt;
        Check.that("no check in a message's time of immunity, as after " + wait + " ms", wait >= 4_000);
        if (stage.server == Stage.Server.KEELMQ) {
            survivor.expectStored("commit", "immune");
        } else {
            // Apache RocketMQ may ask again before it has noted a commit, and then delivers twice.
            Check.eventually("the committed messages alone",
                () -> Set.copyOf(Stage.bodies(stage.read(stage.queues(), 2))).equals(Set.of("commit", "immune")));
        }
    }

    static void checkLimit(Stage stage) throws Exception {
        Transactions local = new Transactions(stage);
        local.send(stage.message("abandoned"), UNKNOW);
        local.awaitChecks("abandoned", CHECK_LIMIT);
        local.awaitRounds(2);
        Check.equal("checks", CHECK_LIMIT, local.checks("abandoned").size());
        local.expectStored("witness");
    }

    static void secondDecision(Stage stage) throws Exception {
        Transactions local = new Transactions(stage);
        local.decide(local.prepare("committed twice"), COMMIT_MESSAGE, COMMIT_MESSAGE);
        local.decide(local.prepare("committed first"), COMMIT_MESSAGE, ROLLBACK_MESSAGE);
        local.decide(local.prepare("rolled back first"), ROLLBACK_MESSAGE, COMMIT_MESSAGE);
        local.awaitRounds(1);
        if (stage.server == Stage.Server.KEELMQ) {
            local.expectStored("committed twice", "committed first", "witness");
        } else {
            local.expectStored("committed twice", "committed twice", "committed first", "rolled back first", "witness");
        }
    }

    static void rejected(Stage stage) throws Exception {
        Transactions local = new Transactions(stage);
        Check.refused("a half message", NO_PERMISSION, () -> local.prepare("half"));
        stage.send(stage.message("plain"), 0);
        local.expectStored("plain");
    }

    static void failover(Stage stage) throws Exception {
        stage.followRoutes();
        Transactions local = new Transactions(stage);
        SendResult committed = local.prepare("committed");
        SendResult rolledBack = local.prepare("rolled back");
        SendResult decidedLater = local.prepare("committed later");
        local.decide(rolledBack, ROLLBACK_MESSAGE);
        local.decide(committed, COMMIT_MESSAGE);
        local.prepare("committed on check");
        local.prepare("rolled back on check");
        local.expectStored("committed");
        local.awaitChecks("committed on check", 2);
        stage.cue("kill-leader", () -> {});

        // A new leader that had forgotten a decision would ask, and be told to commit.
        local.outcomes.putAll(Map.of("committed", COMMIT_MESSAGE, "rolled back", COMMIT_MESSAGE,
            "committed on check", COMMIT_MESSAGE, "rolled back on check", ROLLBACK_MESSAGE));
        local.producer.setSendMsgTimeout(3_000);
        Check.onceRouted("a send to the new leader", () -> local.prepare("never decided"));
        for (SendResult half : List.of(committed, rolledBack, decidedLater)) {
            local.decide(half, COMMIT_MESSAGE);
        }
        local.awaitRounds(2);
        local.expectStored("committed", "committed later", "committed on check", "witness");
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object outcome) {
        return (LocalTransactionState) outcome;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        LocalTransactionState outcome = outcomes.getOrDefault(Stage.body(message), UNKNOW);
        asked.add(new Asked(message, System.currentTimeMillis()));
        return outcome;
    }

    private SendResult send(Message message, LocalTransactionState outcome) throws MQClientException {
        return Stage.acknowledged(producer.sendMessageInTransaction(message, outcome));
    }

    /** The first half of {@code sendMessageInTransaction}, whose own result lacks the message's offset id. */
    private SendResult prepare(String body) throws Exception {
        Message half = Stage.with(Stage.with(stage.message(body), "TRAN_MSG", true), "PGROUP", stage.group);
        return Stage.acknowledged(producer.send(half, stage.queue(0)));
    }

    private void decide(SendResult half, LocalTransactionState... decisions) throws Exception {
        for (LocalTransactionState decision : decisions) {
            producer.getDefaultMQProducerImpl().endTransaction(stage.message(""), half, decision, null);
        }
    }

    /** Lets the broker go over its open transactions, as shown by one that is committed in the end. */
    private void awaitRounds(int rounds) throws Exception {
        SendResult witness = prepare("witness");
        awaitChecks("witness", rounds);
        decide(witness, COMMIT_MESSAGE);
    }

    private List<Asked> checks(String body) {
        return asked.stream().filter(check -> Stage.body(check.message()).equals(body)).toList();
    }

    private List<Asked> awaitChecks(String body, int count) throws Exception {
        Check.eventually(count + " checks of " + body, () -> checks(body).size() >= count);
        return checks(body);
    }

    private List<MessageExt> expectStored(String... bodies) throws Exception {
        List<MessageExt> stored = Check.onceRouted("a read", () -> stage.read(stage.queues(), bodies.length));
        Check.sameItems("visible messages", List.of(bodies), Stage.bodies(stored));
        return stored;
    }
}
