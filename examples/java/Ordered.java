import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.CountDownLatch;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Keeps the steps of each order in sequence. Arguments: NAMESRV TOPIC. */
public final class Ordered {
    public static void main(String[] args) throws Exception {
        String namesrv = args[0];
        String topic = args[1];

        DefaultMQProducer producer = new DefaultMQProducer(topic + "-producer");
        producer.setNamesrvAddr(namesrv);
        producer.setMqClientApiTimeout(15_000);
        producer.setSendMsgTimeout(15_000);
        producer.start();
        for (String step : List.of("created", "paid", "shipped")) {
            for (String order : List.of("order-1", "order-2")) {
                Message message = new Message(topic, "", order, step.getBytes(UTF_8));
                producer.send(message, new SelectMessageQueueByHash(), order);
            }
        }

        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic + "-consumer");
        consumer.setNamesrvAddr(namesrv);
        consumer.setMqClientApiTimeout(15_000);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        Map<String, List<String>> steps = new ConcurrentSkipListMap<>();
        CountDownLatch remaining = new CountDownLatch(6);
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            for (MessageExt message : messages) {
                steps.computeIfAbsent(message.getKeys(), order -> new ArrayList<>())
                    .add(new String(message.getBody(), UTF_8));
                remaining.countDown();
            }
            return ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();

        remaining.await();
        steps.forEach((order, seen) -> System.out.println(order + ": " + seen));
        consumer.shutdown();
        producer.shutdown();
        // An orderly consumer of client 5.5.0 leaves a thread running.
        System.exit(0);
    }
}
