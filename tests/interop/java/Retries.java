import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Messages that a consumer sends back: their retries, and the dead-letter topic. */
@SuppressWarnings("deprecation") // The pull consumer is deprecated, yet widely used.
final class Retries {
    private Retries() {}

    static void backOff(Stage stage) throws Exception {
        stage.followRoutes();
        Inbox inbox = stage.pushConsumer("*");
        inbox.consumer.setMaxReconsumeTimes(3);
        inbox.start((message, context) -> switch (Stage.body(message)) {
            case "recovers" -> message.getReconsumeTimes() == 1;
            case "own-level" -> {
                context.setDelayLevelWhenNextConsume(5);
                yield message.getReconsumeTimes() == 1;
            }
            case "hopeless" -> {
                context.setDelayLevelWhenNextConsume(-1);
                yield false;
            }
            default -> false;
        });
        // Delays are measured only once the consumer reads its retry topic, or any would seem long enough.
        Check.eventually("a retry queue", () -> !inbox.queues("%RETRY%" + stage.group).isEmpty());
        Map<String, SendResult> sent = new HashMap<>();
        for (String body : List.of("poison", "recovers", "own-level", "hopeless")) {
            Message message = Stage.with(stage.message(body), "colour", "red");
            message.setTags("tag");
            message.setKeys("key");
            sent.put(body, stage.send(message, 2));
        }

        List<MessageExt> dead = deadLetters(stage, 2);
        Check.sameItems("dead letters", List.of("hopeless", "poison"), Stage.bodies(dead));
        for (MessageExt letter : dead) {
            String body = Stage.body(letter);
            checkOrigin(stage, sent.get(body), letter);
            Check.equal("a dead letter's count", body.equals("poison") ? 4 : 1, letter.getReconsumeTimes());
        }
        // Without a level of the consumer's choosing, retry n waits for level n + 2.
        checkDeliveries(stage, inbox, sent.get("poison"), "poison", List.of(3, 4, 5));
        checkDeliveries(stage, inbox, sent.get("recovers"), "recovers", List.of(3));
        checkDeliveries(stage, inbox, sent.get("own-level"), "own-level", List.of(5));
        checkDeliveries(stage, inbox, sent.get("hopeless"), "hopeless", List.of());
        // The client retries by itself if the broker fails it, and the listener cannot tell.
        Check.sameItems("the retry topic", List.of("poison", "poison", "poison", "recovers", "own-level"),
            Stage.bodies(stage.read(Stage.soleQueue("%RETRY%" + stage.group))));
    }

    /** A group's limit counts only for a request that names none, which no consumer sends. */
    static void groupLimit(Stage stage) throws Exception {
        stage.followRoutes();
        stage.ask("put-group " + stage.group + " retryMaxTimes=1");
        Inbox inbox = stage.pushConsumer("*");
        inbox.consumer.setMaxReconsumeTimes(2);
        inbox.start((message, context) -> !Stage.body(message).equals("consumer's limit"));
        stage.send(stage.message("consumer's limit"), 0);
        Check.equal("dead letters", List.of("consumer's limit"), Stage.bodies(deadLetters(stage, 1)));
        Check.equal("deliveries", 3, inbox.bodies().size());

        for (int count : List.of(2, 0)) {
            Message retry = new Message("%RETRY%" + stage.group, ("count " + count).getBytes(UTF_8));
            Stage.acknowledged(stage.producer().send(Stage.with(retry, "RECONSUME_TIME", count)));
        }
        inbox.await("count 0", 1);
        Check.equal("dead letters", List.of("consumer's limit", "count 2"), Stage.bodies(deadLetters(stage, 2)));
        Check.equal("deliveries", 4, inbox.bodies().size());
    }

    /** An orderly consumer retries in place, then gives the message up and moves on. */
    static void orderly(Stage stage) throws Exception {
        stage.followRoutes();
        SendResult poison = stage.send(stage.message("poison"), 0);
        stage.send(stage.message("next"), 0);
        Queue<String> seen = new ConcurrentLinkedQueue<>();
        DefaultMQPushConsumer consumer = stage.pushConsumer("*").consumer;
        consumer.setMaxReconsumeTimes(2);
        consumer.registerMessageListener((MessageListenerOrderly) (batch, context) -> {
            String body = Stage.body(batch.get(0));
            seen.add(body);
            return body.equals("poison")
                ? ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT : ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();

        MessageExt letter = deadLetters(stage, 1).get(0);
        Check.equal("the dead letter", "poison", Stage.body(letter));
        Check.equal("its topic", stage.topic, letter.getProperty("RETRY_TOPIC"));
        Check.equal("its first id", poison.getMsgId(), letter.getProperty("ORIGIN_MESSAGE_ID"));
        Check.eventually("the next message", () -> seen.contains("next"));
        Check.equal("deliveries", List.of("poison", "poison", "poison", "next"), List.copyOf(seen));
    }

    private static List<MessageExt> deadLetters(Stage stage, int count) throws Exception {
        List<MessageQueue> queue = List.of(Stage.soleQueue("%DLQ%" + stage.group));
        return Check.onceRouted("a dead-letter topic", () -> stage.read(queue, count));
    }

    private static void checkDeliveries(Stage stage, Inbox inbox, SendResult sent, String body, List<Integer> levels)
        throws Exception {
        List<Inbox.Delivery> deliveries = inbox.await(body, levels.size() + 1);
        Check.equal("deliveries of " + body, levels.size() + 1, deliveries.size());
        for (int retry = 1; retry < deliveries.size(); retry++) {
            Inbox.Delivery delivery = deliveries.get(retry);
            Check.equal("the count of " + body, retry, delivery.reconsumeTimes());
            Check.equal("the topic that the listener sees", stage.topic, delivery.topic());
            checkOrigin(stage, sent, delivery.message());
            long pause = delivery.millis() - deliveries.get(retry - 1).millis();
            Check.that("retry " + retry + " of " + body + " to wait longer than " + pause + " ms",
                pause >= Delays.levelMillis(levels.get(retry - 1)));
        }
    }

    private static void checkOrigin(Stage stage, SendResult sent, MessageExt copy) {
        Check.equal("message id", sent.getMsgId(), copy.getMsgId());
        Check.equal("ORIGIN_MESSAGE_ID", sent.getOffsetMsgId(), copy.getProperty("ORIGIN_MESSAGE_ID"));
        Check.equal("RETRY_TOPIC", stage.topic, copy.getProperty("RETRY_TOPIC"));
        Check.equal("tag, key and property", List.of("tag", "key", "red"),
            Arrays.asList(copy.getTags(), copy.getKeys(), copy.getProperty("colour")));
    }
}
