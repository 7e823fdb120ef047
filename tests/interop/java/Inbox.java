import java.util.Collection;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.store.OffsetStore;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A push consumer and all that it has been handed. */
final class Inbox {
    final DefaultMQPushConsumer consumer;
    private final Queue<MessageExt> messages = new ConcurrentLinkedQueue<>();

    Inbox(DefaultMQPushConsumer consumer) {
        this.consumer = consumer;
    }

    Inbox start() throws MQClientException {
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            messages.addAll(batch);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return this;
    }

    List<String> received() {
        return Stage.placed(messages);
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
