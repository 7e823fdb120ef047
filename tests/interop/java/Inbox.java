import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.BiPredicate;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.store.OffsetStore;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A push consumer and all that it has been handed. */
final class Inbox {
    /** A message as the listener saw it. The client changes the topic and the count afterwards. */
    record Delivery(MessageExt message, String topic, int reconsumeTimes, long millis) {}

    final DefaultMQPushConsumer consumer;
    private final Queue<Delivery> deliveries = new ConcurrentLinkedQueue<>();

    Inbox(DefaultMQPushConsumer consumer) {
        this.consumer = consumer;
    }

    Inbox start() throws MQClientException {
        return start((message, context) -> true);
    }

    /** A message that is not accepted goes back to the broker. */
    Inbox start(BiPredicate<MessageExt, ConsumeConcurrentlyContext> accepts) throws MQClientException {
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            MessageExt message = batch.get(0);
            deliveries.add(
                new Delivery(message, message.getTopic(), message.getReconsumeTimes(), System.currentTimeMillis()));
            return accepts.test(message, context)
                ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();
        return this;
    }

    List<String> received() {
        return Stage.placed(deliveries.stream().map(Delivery::message).toList());
    }

    List<String> bodies() {
        return deliveries.stream().map(delivery -> Stage.body(delivery.message())).toList();
    }

    /** Every delivery of one body, once there are at least {@code count}. */
    List<Delivery> await(String body, int count) throws Exception {
        Check.eventually(count + " deliveries of " + body, () -> Collections.frequency(bodies(), body) >= count);
        return deliveries.stream().filter(delivery -> Stage.body(delivery.message()).equals(body)).toList();
    }

    /** Waits for these messages, and allows no others and no duplicates. */
    void expect(Collection<String> expected) throws Exception {
        expect("", expected);
    }

    /** The same, among the messages whose body starts with {@code label}. */
    void expect(String label, Collection<String> expected) throws Exception {
        Check.eventually(expected.size() + " deliveries", () -> received().containsAll(expected));
        Check.sameItems("deliveries", expected,
            received().stream().filter(message -> message.contains(":" + label)).toList());
    }

    @SuppressWarnings("deprecation") // 4.9 has no other way to tell.
    boolean isDoneUpTo(List<MessageQueue> queues, long offset) {
        OffsetStore offsets = consumer.getDefaultMQPushConsumerImpl().getOffsetStore();
        return queues.stream()
            .allMatch(queue -> offsets.readOffset(queue, ReadOffsetType.READ_FROM_MEMORY) == offset);
    }

    /** The ids of the topic's queues that this consumer is reading now. */
    @SuppressWarnings("deprecation") // 4.9 has no other way to tell.
    List<Integer> queues(String topic) {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable()
            .keySet().stream()
            .filter(queue -> queue.getTopic().equals(topic))
            .map(MessageQueue::getQueueId).sorted().toList();
    }
}
