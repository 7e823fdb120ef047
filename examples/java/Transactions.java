import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Publishes an order only if it was saved. A map stands in for the database. Arguments: NAMESRV TOPIC. */
public final class Transactions {
    public static void main(String[] args) throws Exception {
        String namesrv = args[0];
        String topic = args[1];

        Map<String, LocalTransactionState> database = new ConcurrentHashMap<>();
        TransactionMQProducer producer = new TransactionMQProducer(topic + "-producer");
        producer.setNamesrvAddr(namesrv);
        producer.setMqClientApiTimeout(15_000);
        producer.setSendMsgTimeout(15_000);
        // A broker can check back only with a producer that it has heard from.
        producer.setHeartbeatBrokerInterval(1_000);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object inStock) {
                database.put(message.getTransactionId(), inStock.equals(true) ? COMMIT_MESSAGE : ROLLBACK_MESSAGE);
                return UNKNOW; // As if the producer had died here. The broker will ask.
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return database.getOrDefault(message.getTransactionId(), UNKNOW);
            }
        });
        producer.start();
        producer.sendMessageInTransaction(new Message(topic, "order-1".getBytes(UTF_8)), false);
        producer.sendMessageInTransaction(new Message(topic, "order-2".getBytes(UTF_8)), true);

        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic + "-consumer");
        consumer.setNamesrvAddr(namesrv);
        consumer.setMqClientApiTimeout(15_000);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        BlockingQueue<String> received = new LinkedBlockingQueue<>();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> received.add(new String(message.getBody(), UTF_8)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();

        System.out.println(received.take());
        consumer.shutdown();
        producer.shutdown();
    }
}
