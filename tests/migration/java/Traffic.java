import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.FutureTask;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Sends and consumes while the runner moves the topic. No send may fail, and every message must be
 * consumed, the delayed ones and those that fail once too.
 */
public final class Traffic {
    private static final int TIMER_MILLIS = 1000;
    private static final long PATIENCE_NANOS = 90_000_000_000L;

    /** The broker group that acknowledged each message. */
    private final Map<Integer, String> sent = new ConcurrentHashMap<>();

    private final Set<Integer> consumed = ConcurrentHashMap.newKeySet();
    private volatile boolean moved;

    private Traffic() {}

    /** Arguments: two name servers, the topic, the consumer group, and the two broker groups. */
    public static void main(String[] args) {
        System.setProperty("rocketmq.client.rebalance.waitInterval", String.valueOf(TIMER_MILLIS));
        Runner.runAndExit(() -> new Traffic().run(args[0], args[1], args[2], args[3], args[4], args[5]));
    }

    private void run(String first, String second, String topic, String group, String old, String next)
            throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        connect(consumer, second, "consumer");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> take(messages));
        consumer.start();
        DefaultMQProducer producer = new DefaultMQProducer("producers");
        connect(producer, first, "producer");
        producer.setSendMsgTimeout(30_000);
        producer.start();

        FutureTask<Void> sending = new FutureTask<>(() -> send(producer, topic));
        new Thread(sending).start();
        Runner.ask("move");
        moved = true;
        sending.get();

        List<String> ends = List.of(sent.get(0), sent.get(sent.size() - 1));
        if (!sent.containsValue(next) || !ends.equals(List.of(old, old))) {
            throw new AssertionError("the messages did not go there and back: " + ends);
        }
        Set<Integer> missing = new HashSet<>(sent.keySet());
        long start = System.nanoTime();
        while (!missing.isEmpty()) {
            if (System.nanoTime() - start > PATIENCE_NANOS) {
                throw new AssertionError(missing.size() + " of " + sent.size() + " are lost: " + missing);
            }
            Thread.sleep(100);
            missing.removeAll(consumed);
        }
    }

    private static void connect(ClientConfig client, String nameServer, String instance) {
        client.setNamesrvAddr(nameServer);
        client.setInstanceName(instance);
        client.setPollNameServerInterval(TIMER_MILLIS);
        client.setHeartbeatBrokerInterval(TIMER_MILLIS);
        client.setPersistConsumerOffsetInterval(TIMER_MILLIS);
    }

    private Void send(DefaultMQProducer producer, String topic) throws Exception {
        for (int number = 0; !moved; number++) {
            Message message = new Message(topic, String.valueOf(number).getBytes(UTF_8));
            if (number % 7 == 6) {
                message.setDelayTimeLevel(1);
            }
            SendResult result = producer.send(message);
            if (result.getSendStatus() != SendStatus.SEND_OK) {
                throw new AssertionError("message " + number + ": " + result);
            }
            sent.put(number, result.getMessageQueue().getBrokerName());
            Thread.sleep(20);
        }
        return null;
    }

    private ConsumeConcurrentlyStatus take(List<MessageExt> messages) {
        MessageExt message = messages.get(0);
        int number = Integer.parseInt(new String(message.getBody(), UTF_8));
        if (number % 10 == 9 && message.getReconsumeTimes() == 0) {
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        }
        consumed.add(number);
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }
}
