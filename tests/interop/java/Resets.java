import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Moving a group's offsets through the admin API, as {@code mqadmin resetOffsetByTime} does. */
@SuppressWarnings("deprecation") // Only the pull consumer's inner part commits an offset on demand.
final class Resets {
    private static final int EACH_HALF = 3;
    private static final long END = 2 * EACH_HALF;

    private final Stage stage;
    private final DefaultMQAdminExt admin;
    private final List<String> early;
    private final long middle;
    private final List<String> late;

    /** Fills each queue with some messages before {@link #middle} and as many after it. */
    private Resets(Stage stage) throws Exception {
        this.stage = stage;
        admin = stage.configure(new DefaultMQAdminExt(15_000));
        admin.start();
        early = stage.fill("early", EACH_HALF);
        middle = System.currentTimeMillis() + 1;
        Check.eventually("a later store time", () -> System.currentTimeMillis() > middle);
        late = stage.fill("late", EACH_HALF);
        stage.read(stage.queues(), early.size() + late.size());
    }

    static void online(Stage stage) throws Exception {
        Resets group = new Resets(stage);
        Inbox inbox = stage.pushConsumer("*").start();
        List<String> expected = new ArrayList<>(group.early);
        expected.addAll(group.late);
        inbox.expect(expected);
        group.awaitCommitted(END);

        Map<MessageQueue, Long> targets =
            group.admin.resetOffsetByTimestamp(stage.topic, stage.group, group.middle, true);
        Check.equal("the new offsets", group.everyQueueAt(EACH_HALF), targets);
        expected.addAll(group.late);
        Check.eventually("the later half again", () -> inbox.received().size() >= expected.size());
        expected.addAll(stage.fill("next", 1));
        inbox.expect(expected);
    }

    static void offline(Stage stage) throws Exception {
        Resets group = new Resets(stage);
        group.commit(END);
        group.admin.resetOffsetNew(stage.group, stage.topic, group.middle);
        group.expectLaterHalf();
    }

    /** A commit that was on its way when the offsets were reset. */
    static void lateCommit(Stage stage) throws Exception {
        Resets group = new Resets(stage);
        group.commit(END);
        group.admin.resetOffsetNew(stage.group, stage.topic, group.middle);
        group.commit(END);
        group.expectLaterHalf();
    }

    static void failover(Stage stage) throws Exception {
        stage.followRoutes();
        Resets group = new Resets(stage);
        group.commit(END);
        group.admin.resetOffsetNew(stage.group, stage.topic, group.middle);
        stage.cue("kill-leader", () -> {});
        Check.onceRouted("a commit to the new leader", () -> group.commit(END));
        group.expectLaterHalf();
    }

    /** Commits as a member that has not pulled, and leaves the group. */
    private Void commit(long offset) throws Exception {
        stage.ask("put-group " + stage.group);
        DefaultMQPullConsumer member = stage.puller(stage.group);
        try {
            for (MessageQueue queue : stage.queues()) {
                member.getDefaultMQPullConsumerImpl().updateConsumeOffsetToBroker(queue, offset, false);
            }
        } finally {
            member.shutdown();
        }
        return null;
    }

    private void expectLaterHalf() throws Exception {
        Inbox inbox = stage.pushConsumer("*").start();
        Check.eventually("the later half", () -> inbox.received().containsAll(late));
        awaitCommitted(END);
        inbox.expect(late);
    }

    private void awaitCommitted(long offset) throws Exception {
        Check.eventually("offset " + offset + " to be committed", () -> {
            Thread.sleep(200);
            var progress =
                Check.onceRouted("the group's progress", () -> admin.examineConsumeStats(stage.group, stage.topic));
            return stage.queues().stream().map(progress.getOffsetTable()::get)
                .allMatch(queue -> queue != null && queue.getConsumerOffset() == offset);
        });
    }

    private Map<MessageQueue, Long> everyQueueAt(long offset) {
        return stage.queues().stream().collect(Collectors.toMap(queue -> queue, queue -> offset));
    }
}
