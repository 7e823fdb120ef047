import java.util.List;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Light message queues: one record, listed in several queues that need no creating. */
@SuppressWarnings("deprecation") // Light queues have no route, so only the pull consumer reads them as it is.
final class LightQueues {
    private LightQueues() {}

    static void run(Stage stage) throws Exception {
        MessageQueue alice = Stage.soleQueue("%LMQ%" + stage.topic + "-alice");
        MessageQueue bob = Stage.soleQueue("%LMQ%" + stage.topic + "-bob");
        MessageQueue carol = Stage.soleQueue("%LMQ%" + stage.topic + "-carol");
        List<String> sent = List.of(
            send(stage, "to alice", 0, alice), send(stage, "to both", 1, alice, bob), send(stage, "to bob", 2, bob));
        stage.checkStored(sent);

        DefaultMQPullConsumer puller = stage.puller();
        List<MessageExt> ofAlice = pull(puller, alice, 0, 2);
        List<MessageExt> ofBob = pull(puller, bob, 0, 2);
        Check.equal("alice's", List.of("to alice", "to both"), Stage.bodies(ofAlice));
        Check.equal("bob's", List.of("to both", "to bob"), Stage.bodies(ofBob));
        Check.equal("bob's from offset 1", List.of("to bob"), Stage.bodies(pull(puller, bob, 1, 2)));
        Check.equal("the shared record", ofAlice.get(1).getCommitLogOffset(), ofBob.get(0).getCommitLogOffset());
        Check.equal("its offsets", "1,0", ofBob.get(0).getProperty("INNER_MULTI_QUEUE_OFFSET"));
        Check.equal("max offsets", List.of(2L, 2L, 0L),
            List.of(puller.maxOffset(alice), puller.maxOffset(bob), puller.maxOffset(carol)));

        for (String group : List.of(stage.group, "%LMQ%" + stage.group)) {
            DefaultMQPullConsumer reader = stage.puller(group);
            reader.pull(stage.queue(0), "*", 0, 1);
            reader.getDefaultMQPullConsumerImpl().updateConsumeOffsetToBroker(alice, 2, false);
            reader.getDefaultMQPullConsumerImpl().updateConsumeOffsetToBroker(bob, 1, false);
            Check.equal("the offsets of " + group, List.of(2L, 1L),
                List.of(reader.fetchConsumeOffset(alice, true), reader.fetchConsumeOffset(bob, true)));
        }

        // Held for longer than this scenario waits, on a queue that has never had a message.
        puller.setBrokerSuspendMaxTimeMillis(2_000L * Check.PATIENCE_SECONDS);
        puller.setConsumerTimeoutMillisWhenSuspend(3_000L * Check.PATIENCE_SECONDS);
        FutureTask<PullResult> held = new FutureTask<>(() -> puller.pullBlockIfNotFound(carol, "*", 0, 32));
        new Thread(held).start();
        try {
            throw new AssertionError("an empty queue answered " + held.get(1, TimeUnit.SECONDS));
        } catch (TimeoutException waiting) {
            send(stage, "to carol", 3, carol);
        }
        Check.equal("carol's", List.of("to carol"),
            Stage.bodies(held.get(Check.PATIENCE_SECONDS, TimeUnit.SECONDS).getMsgFoundList()));
    }

    private static String send(Stage stage, String body, int queue, MessageQueue... light) throws Exception {
        String names = Stream.of(light).map(MessageQueue::getTopic).collect(Collectors.joining(","));
        return Stage.placed(stage.send(Stage.with(stage.message(body), "INNER_MULTI_DISPATCH", names), queue), body);
    }

    private static List<MessageExt> pull(DefaultMQPullConsumer puller, MessageQueue queue, long from, long end)
        throws Exception {
        PullResult result = puller.pull(queue, "*", from, 32);
        Check.equal("pull status", PullStatus.FOUND, result.getPullStatus());
        Check.equal("next offset", end, result.getNextBeginOffset());
        return result.getMsgFoundList();
    }
}
