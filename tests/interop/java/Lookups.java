import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Finding stored messages by key, unique key, offset id and time. */
@SuppressWarnings("deprecation") // The producer's admin calls are deprecated, yet widely used.
final class Lookups {
    private static final int NO_MESSAGE = 208;

    private Lookups() {}

    static void run(Stage stage) throws Exception {
        String other = stage.topic + "-other";
        stage.ask("put-topic " + other + " 1");
        Stage.acknowledged(stage.producer().send(new Message(other, "", "order-1", "elsewhere".getBytes(UTF_8))));
        SendResult first = send(stage, "first", "order-1 customer-7 Aa", 0);
        // Apache RocketMQ's index keeps times to the second.
        long between = System.currentTimeMillis() + 1_500;
        Check.eventually("a later store time", () -> System.currentTimeMillis() > between + 1_500);
        send(stage, "second", "order-2 customer-7 BB 订单", 1);
        SendResult third = send(stage, "third", "customer-7", 1);
        stage.ask("await-key-everywhere customer-7 first second third");

        Check.sameItems("by a shared key", List.of("first", "second", "third"), find(stage, "customer-7"));
        Check.equal("by a key that another topic has too", List.of("first"), find(stage, "order-1"));
        Check.equal("by a key whose hash another has", List.of("second"), find(stage, "BB"));
        Check.equal("by a key beyond ASCII", List.of("second"), find(stage, "订单"));
        Check.equal("up to a time", List.of("first"), find(stage, "customer-7", 32, 0, between));
        Check.sameItems("from a time", List.of("second", "third"),
            find(stage, "customer-7", 32, between, Long.MAX_VALUE));
        Check.sameItems("the newest two", List.of("second", "third"), find(stage, "customer-7", 2, 0, Long.MAX_VALUE));
        Check.refused("part of a key", NO_MESSAGE, () -> find(stage, "customer"));
        checkIds(stage, first, "first");
        checkIds(stage, third, "third");
        Check.equal("the offsets at a time", List.of(1L, 0L), List.of(
            stage.producer().searchOffset(stage.queue(0), between),
            stage.producer().searchOffset(stage.queue(1), between)));

        // An offset id ends in a position in the log. When that fails, the client tries it as a unique key.
        String nowhere = first.getOffsetMsgId().substring(0, 16) + "00007FFFFFFFFFFF";
        Check.refused("an offset id past the log's end", NO_MESSAGE,
            () -> stage.producer().viewMessage(stage.topic, nowhere));
    }

    static void failover(Stage stage) throws Exception {
        stage.followRoutes();
        SendResult before = send(stage, "sent-before", "shared", 0);
        stage.cue("kill-leader", () -> {});
        stage.producer().setSendMsgTimeout(3_000);
        Check.onceRouted("a send to the new leader", () -> send(stage, "probe", "probe", 0));
        SendResult after = send(stage, "sent-after", "shared", 0);
        Check.sameItems("by key", List.of("sent-before", "sent-after"), find(stage, "shared"));
        Check.equal("by unique key", "sent-before",
            Stage.body(stage.producer().viewMessage(stage.topic, before.getMsgId())));

        stage.cue("rejoin " + Stage.QUEUES, () -> {});
        stage.ask("await-key-everywhere shared sent-before sent-after");
        // An offset id names the node that made it, so the first of these asks the restarted one.
        Check.onceRouted("a new connection to the restarted node", () -> checkIds(stage, before, "sent-before"));
        checkIds(stage, after, "sent-after");
    }

    private static SendResult send(Stage stage, String body, String keys, int queue) throws Exception {
        Message message = stage.message(body);
        message.setKeys(keys);
        return stage.send(message, queue);
    }

    private static List<String> find(Stage stage, String key) throws Exception {
        return find(stage, key, 32, 0, Long.MAX_VALUE);
    }

    private static List<String> find(Stage stage, String key, int limit, long from, long to) throws Exception {
        return Stage.bodies(stage.producer().queryMessage(stage.topic, key, limit, from, to).getMessageList());
    }

    private static Void checkIds(Stage stage, SendResult sent, String body) throws Exception {
        for (String id : List.of(sent.getOffsetMsgId(), sent.getMsgId())) {
            MessageExt found = stage.producer().viewMessage(stage.topic, id);
            Check.equal("the message with id " + id, List.of(Stage.placed(sent, body)), Stage.placed(List.of(found)));
        }
        return null;
    }
}
