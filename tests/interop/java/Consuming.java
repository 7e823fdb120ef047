import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullCallback;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Each kind of consumer, on its own. */
@SuppressWarnings("deprecation") // The pull consumer is deprecated, yet widely used.
final class Consuming {
    private Consuming() {}

    static void push(Stage stage) throws Exception {
        List<String> sent = stage.fill("backlog", 40);
        Inbox inbox = stage.pushConsumer("*").start();
        inbox.expect(sent);
        sent.addAll(stage.fill("live", 10));
        inbox.expect(sent);
    }

    static void pull(Stage stage) throws Exception {
        stage.checkStored(stage.fill("pull", 5));
        DefaultMQPullConsumer puller = stage.puller();

        PullResult middle = puller.pull(stage.queue(1), "*", 1, 3);
        checkPull(PullStatus.FOUND, 4, middle);
        Check.equal("messages", List.of("1@1:pull-5", "1@2:pull-9", "1@3:pull-13"),
            Stage.placed(middle.getMsgFoundList()));
        Check.equal("min offset", 0L, middle.getMinOffset());
        Check.equal("max offset", 5L, middle.getMaxOffset());
        checkPull(PullStatus.NO_NEW_MSG, 5, puller.pull(stage.queue(1), "*", 5, 3));
        checkPull(PullStatus.OFFSET_ILLEGAL, 5, puller.pull(stage.queue(1), "*", 99, 3));
    }

    static void litePull(Stage stage) throws Exception {
        List<String> sent = stage.fill("lite", 10);

        DefaultLitePullConsumer subscriber = stage.configure(new DefaultLitePullConsumer(stage.group));
        subscriber.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        subscriber.setAutoCommit(false);
        subscriber.subscribe(stage.topic, "*");
        subscriber.start();
        Check.sameItems("polled messages", sent, poll(subscriber, sent.size()));
        subscriber.commitSync();
        subscriber.shutdown();
        stage.ask("await-committed " + stage.group + " 10");

        DefaultLitePullConsumer seeker = stage.configure(new DefaultLitePullConsumer(stage.group));
        seeker.setAutoCommit(false);
        seeker.start();
        Check.equal("committed offset", 10L, seeker.committed(stage.queue(2)));
        seeker.assign(List.of(stage.queue(2)));
        seeker.seek(stage.queue(2), 8);
        Check.equal("messages after a seek", List.of("2@8:lite-34", "2@9:lite-38"), poll(seeker, 2));
    }

    static void tagFilter(Stage stage) throws Exception {
        // "Aa" and "BB" have the same hash, and an untagged message matches no tag.
        List<String> wanted = new ArrayList<>();
        for (String tag : new String[] {"red", "BB", null, "green", "Aa", "red", "蓝"}) {
            Message message = stage.message("tagged-" + tag);
            if (tag != null) {
                message.setTags(tag);
            }
            String placed = Stage.placed(stage.send(message, 0), Stage.body(message));
            if (tag != null && List.of("red", "Aa", "蓝").contains(tag)) {
                wanted.add(placed);
            }
        }
        stage.pushConsumer("red || Aa || 蓝").start().expect(wanted);

        // The client filters too. With room for one message, only the broker can skip ahead.
        PullResult green = stage.puller().pull(stage.queue(0), "green", 0, 1);
        Check.equal("pull status", PullStatus.FOUND, green.getPullStatus());
        Check.equal("messages", List.of("0@3:tagged-green"), Stage.placed(green.getMsgFoundList()));
        checkPull(PullStatus.NO_MATCHED_MSG, 7, stage.puller().pull(stage.queue(0), "purple", 0, 1));
    }

    static void longPolling(Stage stage) throws Exception {
        DefaultMQPullConsumer puller = stage.puller();
        // Held for longer than this scenario waits, so only the send can end the pull.
        puller.setBrokerSuspendMaxTimeMillis(2_000L * Check.PATIENCE_SECONDS);
        puller.setConsumerTimeoutMillisWhenSuspend(3_000L * Check.PATIENCE_SECONDS);
        CompletableFuture<PullResult> answer = new CompletableFuture<>();
        puller.pullBlockIfNotFound(stage.queue(0), "*", 0, 32, new PullCallback() {
            @Override
            public void onSuccess(PullResult result) {
                answer.complete(result);
            }

            @Override
            public void onException(Throwable error) {
                answer.completeExceptionally(error);
            }
        });
        stage.send(stage.message("elsewhere"), 1);
        try {
            throw new AssertionError("an empty queue answered " + answer.get(1, TimeUnit.SECONDS));
        } catch (TimeoutException held) {
            stage.send(stage.message("wake"), 0);
        }
        PullResult result = answer.get(Check.PATIENCE_SECONDS, TimeUnit.SECONDS);
        checkPull(PullStatus.FOUND, 1, result);
        Check.equal("messages", List.of("0@0:wake"), Stage.placed(result.getMsgFoundList()));
    }

    private static List<String> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
        List<MessageExt> polled = new ArrayList<>();
        Check.eventually(count + " polled messages", () -> {
            polled.addAll(consumer.poll(100));
            return polled.size() >= count;
        });
        return Stage.placed(polled);
    }

    private static void checkPull(PullStatus status, long next, PullResult result) {
        Check.equal("pull status", status, result.getPullStatus());
        Check.equal("next offset after " + status, next, result.getNextBeginOffset());
    }
}
