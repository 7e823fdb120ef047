import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Creating topics, and asking about their queues. */
@SuppressWarnings("deprecation") // The producer's admin calls are deprecated, yet widely used.
final class Topics {
    private static final String TEMPLATE_TOPIC = "TBW102";

    private Topics() {}

    static void autoCreated(Stage stage) throws Exception {
        String topic = stage.topic + "-new";
        Check.equal("queues before the first send", List.of(), routedQueues(stage, topic));
        List<String> sent = new ArrayList<>();
        for (int i = 0; i < 8; i++) {
            sent.add(send(stage, topic, "auto-" + i));
        }
        checkTopic(stage, topic, stage.producer().getDefaultTopicQueueNums(), sent);
    }

    static void created(Stage stage) throws Exception {
        String topic = stage.topic + "-new";
        // 5.x added a last parameter, the topic's attributes.
        Method create = Arrays.stream(DefaultMQProducer.class.getMethods())
            .filter(method -> method.getName().equals("createTopic"))
            .filter(method -> method.getParameterCount() == 3 || method.getParameterTypes()[3] == Map.class)
            .findFirst().orElseThrow();
        Object[] arguments = {TEMPLATE_TOPIC, topic, 6, Map.of()};
        create.invoke(stage.producer(), Arrays.copyOf(arguments, create.getParameterCount()));
        Check.eventually("a route", () -> !routedQueues(stage, topic).isEmpty());

        List<String> sent = new ArrayList<>();
        for (int i = 0; i < 12; i++) {
            sent.add(send(stage, topic, "created-" + i));
        }
        checkTopic(stage, topic, 6, sent);
        Check.equal("messages in the last queue",
            2, stage.read(new MessageQueue(topic, Stage.BROKER, 5)).size());
    }

    static void offsetQueries(Stage stage) throws Exception {
        DefaultMQProducer admin = stage.producer();
        MessageQueue queue = stage.queue(3);
        for (int i = 0; i < 10; i++) {
            stage.send(stage.message("timed-" + i), 3);
            long sentAt = System.currentTimeMillis();
            Check.eventually("a distinct store time", () -> System.currentTimeMillis() > sentAt + 1);
        }
        List<MessageExt> stored = stage.read(List.of(queue), 10);

        Check.equal("min offset", 0L, admin.minOffset(queue));
        Check.equal("max offset", 10L, admin.maxOffset(queue));
        Check.equal("min offset of an empty queue", 0L, admin.minOffset(stage.queue(0)));
        Check.equal("max offset of an empty queue", 0L, admin.maxOffset(stage.queue(0)));
        Check.equal("earliest store time",
            stored.get(0).getStoreTimestamp(), admin.earliestMsgStoreTime(queue));
        Check.equal("offset at a time long past", 0L, admin.searchOffset(queue, 1));
        for (MessageExt message : stored) {
            long time = message.getStoreTimestamp();
            Check.equal("offset at a store time", message.getQueueOffset(), admin.searchOffset(queue, time));
            Check.equal("offset just before it", message.getQueueOffset(), admin.searchOffset(queue, time - 1));
        }
    }

    private static String send(Stage stage, String topic, String body) throws Exception {
        Message message = new Message(topic, body.getBytes(UTF_8));
        return Stage.placed(Stage.acknowledged(stage.producer().send(message)), body);
    }

    private static void checkTopic(Stage stage, String topic, int count, List<String> sent) throws Exception {
        Check.eventually("a route", () -> !routedQueues(stage, topic).isEmpty());
        List<MessageQueue> queues =
            IntStream.range(0, count).mapToObj(id -> new MessageQueue(topic, Stage.BROKER, id)).toList();
        Check.equal("queues in the route", queues, routedQueues(stage, topic));
        Check.sameItems("stored messages", sent, Stage.placed(stage.read(queues, sent.size())));
    }

    private static List<MessageQueue> routedQueues(Stage stage, String topic) throws MQClientException {
        var puller = stage.puller();
        try {
            Collection<MessageQueue> queues = puller.fetchSubscribeMessageQueues(topic);
            return queues.stream().sorted().toList();
        } catch (MQClientException noRoute) {
            return List.of();
        }
    }
}
