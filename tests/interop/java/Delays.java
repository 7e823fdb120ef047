import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** Delay levels and timers: never early, and once each. */
@SuppressWarnings("deprecation") // The pull consumer is deprecated, yet widely used.
final class Delays {
    static final int MESSAGE_ILLEGAL = 13;
    /** {@code messageDelayLevel} and {@code timerMaxDelaySec}, as harness/acts.py sets them. */
    private static final List<Integer> LEVEL_SECONDS = List.of(1, 2, 1, 2, 3, 6);
    private static final int MAX_TIMER_SECONDS = 3_600;
    private static final int LAST_LEVEL = LEVEL_SECONDS.size();

    private Delays() {}

    static long levelMillis(int level) {
        return 1_000L * LEVEL_SECONDS.get(Math.min(level, LAST_LEVEL) - 1);
    }

    static void levels(Stage stage) throws Exception {
        Inbox inbox = listening(stage);
        Map<Integer, Long> sentAt = new HashMap<>();
        Map<Integer, SendResult> results = new HashMap<>();
        for (int level : List.of(99, 5, 2, 1)) {
            Message message = stage.message("level-" + level);
            message.setDelayTimeLevel(level);
            message.setTags("tag");
            sentAt.put(level, System.currentTimeMillis());
            results.put(level, stage.send(message, 3));
        }
        for (int level : sentAt.keySet()) {
            Inbox.Delivery delivery = inbox.await("level-" + level, 1).get(0);
            checkNotBefore(sentAt.get(level) + levelMillis(level), delivery);
            MessageExt message = delivery.message();
            Check.equal("id, queue and tag", List.of(results.get(level).getMsgId(), 3, "tag"),
                List.of(message.getMsgId(), message.getQueueId(), message.getTags()));

            int parkedLevel = Math.min(level, LAST_LEVEL);
            MessageExt parked = stage.puller().viewMessage(stage.topic, results.get(level).getOffsetMsgId());
            Check.equal("where it waited", List.of("SCHEDULE_TOPIC_XXXX", parkedLevel - 1),
                List.of(parked.getTopic(), parked.getQueueId()));
            Check.equal("REAL_TOPIC, REAL_QID and DELAY", List.of(stage.topic, "3", parkedLevel),
                Arrays.asList(parked.getProperty("REAL_TOPIC"), parked.getProperty("REAL_QID"),
                    parked.getDelayTimeLevel()));
        }
        Check.sameItems("stored messages", List.of("level-1", "level-2", "level-5", "level-99"),
            Stage.bodies(stage.read(stage.queue(3))));

        MessageQueue schedule = new MessageQueue("SCHEDULE_TOPIC_XXXX", Stage.BROKER, 4);
        Check.that("the level's queue to show the message", stage.read(schedule).stream()
            .anyMatch(parked -> parked.getMsgId().equals(results.get(5).getMsgId())));
    }

    /** 5.x clients set these properties through setters; any client can set them by name. */
    static void timers(Stage stage) throws Exception {
        Inbox inbox = listening(stage);
        long now = System.currentTimeMillis();
        // Late in its second, so that rounding down would show.
        long instant = now / 1_000 * 1_000 + 4_900;
        stage.send(Stage.with(stage.message("far"), "TIMER_DELAY_SEC", MAX_TIMER_SECONDS - 60), 3);
        stage.send(Stage.with(stage.message("instant"), "TIMER_DELIVER_MS", instant), 3);
        stage.send(Stage.with(stage.message("millis"), "TIMER_DELAY_MS", 2_500), 3);
        stage.send(Stage.with(stage.message("seconds"), "TIMER_DELAY_SEC", 3), 3);
        stage.send(Stage.with(stage.message("past"), "TIMER_DELIVER_MS", now - 60_000), 3);
        Message both = Stage.with(stage.message("level wins"), "TIMER_DELAY_SEC", 600);
        both.setDelayTimeLevel(1);
        stage.send(both, 3);
        Check.refused("a timer past the limit", MESSAGE_ILLEGAL,
            () -> stage.send(Stage.with(stage.message("too far"), "TIMER_DELAY_SEC", MAX_TIMER_SECONDS + 60), 3));
        Check.refused("a timer that is no number", MESSAGE_ILLEGAL,
            () -> stage.send(Stage.with(stage.message("no number"), "TIMER_DELAY_MS", "soon"), 3));

        long rounding = stage.server == Stage.Server.KEELMQ ? 0 : 1_000;
        Map<String, Long> due = Map.of(
            "instant", instant, "millis", now + 2_500, "seconds", now + 3_000, "past", now, "level wins", now + 1_000);
        for (String body : due.keySet()) {
            checkNotBefore(due.get(body) - rounding, inbox.await(body, 1).get(0));
        }
        Check.sameItems("stored messages", due.keySet(), Stage.bodies(stage.read(stage.queue(3))));
    }

    /** The leader dies while delays fall due and others are pending. */
    static void failover(Stage stage) throws Exception {
        stage.followRoutes();
        stage.producer().setSendMsgTimeout(3_000);
        Map<String, Long> due = new HashMap<>();
        Map<String, Long> acknowledgedAt = new HashMap<>();
        Check.Action sendSome = () -> {
            for (int level : List.of(1, LAST_LEVEL)) {
                for (String property : List.of("DELAY", "TIMER_DELAY_MS")) {
                    String body = "delayed-" + due.size();
                    due.put(body, System.currentTimeMillis() + levelMillis(level));
                    long value = property.equals("DELAY") ? level : levelMillis(level);
                    try {
                        stage.send(Stage.with(stage.message(body), property, value), 0);
                        acknowledgedAt.put(body, System.currentTimeMillis());
                    } catch (MQClientException | MQBrokerException | RemotingException outcomeUnknown) {
                        return;
                    }
                }
            }
        };
        Check.eventually("a delivery before the kill", () -> {
            sendSome.run();
            return !stage.read(stage.queue(0)).isEmpty();
        });
        long killedAt = stage.cue("kill-leader", sendSome);

        // Once this has fired, so has every earlier one, and any second copy of it.
        Check.onceRouted("a send to the new leader",
            () -> stage.send(Stage.with(stage.message("last"), "DELAY", LAST_LEVEL), 1));
        Check.onceRouted("the last message", () -> stage.read(List.of(stage.queue(1)), 1));
        List<MessageExt> stored = stage.read(List.of(stage.queue(0)), acknowledgedAt.size());
        Set<String> seen = new HashSet<>();
        for (MessageExt message : stored) {
            String body = Stage.body(message);
            Check.that(body + " to come once", seen.add(body));
            Check.that(body + " not to come early", message.getStoreTimestamp() >= due.get(body));
        }
        Check.that("every acknowledged message to come", seen.containsAll(acknowledgedAt.keySet()));
        Check.that("some to have been pending at the kill", acknowledgedAt.entrySet().stream()
            .anyMatch(sent -> sent.getValue() < killedAt && due.get(sent.getKey()) > killedAt));
    }

    /** A consumer that is already pulling every queue, so that an early message would be seen early. */
    private static Inbox listening(Stage stage) throws Exception {
        Inbox inbox = stage.pushConsumer("*").start();
        stage.send(stage.message("ready"), 0);
        inbox.await("ready", 1);
        Check.eventually("the consumer to take every queue", () -> inbox.queues(stage.topic).size() == Stage.QUEUES);
        return inbox;
    }

    private static void checkNotBefore(long due, Inbox.Delivery delivery) {
        long early = due - Math.min(delivery.millis(), delivery.message().getStoreTimestamp());
        Check.that(Stage.body(delivery.message()) + " not to come " + early + " ms early", early <= 0);
    }
}
