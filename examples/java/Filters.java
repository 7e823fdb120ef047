import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/** Receives only large orders from two regions. Needs enablePropertyFilter=true. Arguments: NAMESRV TOPIC. */
public final class Filters {
    public static void main(String[] args) throws Exception {
        String namesrv = args[0];
        String topic = args[1];

        DefaultMQProducer producer = new DefaultMQProducer(topic + "-producer");
        producer.setNamesrvAddr(namesrv);
        producer.setMqClientApiTimeout(15_000);
        producer.setSendMsgTimeout(15_000);
        producer.start();
        for (String order : List.of("us 900", "eu 20", "uk 150")) {
            Message message = new Message(topic, order.getBytes(UTF_8));
            message.putUserProperty("region", order.split(" ")[0]);
            message.putUserProperty("total", order.split(" ")[1]);
            producer.send(message, new SelectMessageQueueByHash(), "one queue");
        }

        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic + "-consumer");
        consumer.setNamesrvAddr(namesrv);
        consumer.setMqClientApiTimeout(15_000);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, MessageSelector.bySql("region IN ('eu', 'uk') AND total > 100"));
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
