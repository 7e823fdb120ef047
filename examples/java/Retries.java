import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.concurrent.CountDownLatch;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/** Fails a message twice, and accepts it the third time. Arguments: NAMESRV TOPIC. */
public final class Retries {
    public static void main(String[] args) throws Exception {
        String namesrv = args[0];
        String topic = args[1];

        DefaultMQProducer producer = new DefaultMQProducer(topic + "-producer");
        producer.setNamesrvAddr(namesrv);
        producer.setMqClientApiTimeout(15_000);
        producer.setSendMsgTimeout(15_000);
        producer.start();
        producer.send(new Message(topic, "invoice".getBytes(UTF_8)));

        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic + "-consumer");
        consumer.setNamesrvAddr(namesrv);
        consumer.setMqClientApiTimeout(15_000);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        // A new group finds its retry topic at its next route poll, by default 30 s away.
        consumer.setPollNameServerInterval(1_000);
        consumer.subscribe(topic, "*");
        CountDownLatch done = new CountDownLatch(1);
        consumer.setMaxReconsumeTimes(5);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            int retries = messages.get(0).getReconsumeTimes();
            if (retries < 2) {
                System.out.println("failed after " + retries + " retries");
                context.setDelayLevelWhenNextConsume(1);
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
            System.out.println("done after " + retries + " retries");
            done.countDown();
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();

        done.await();
        consumer.shutdown();
        producer.shutdown();
    }
}
