import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;

/** Delays by level and by timer, and recalls a timer. Needs recallMessageEnable=true. Arguments: NAMESRV TOPIC. */
public final class Delays {
    public static void main(String[] args) throws Exception {
        String namesrv = args[0];
        String topic = args[1];

        DefaultMQProducer producer = new DefaultMQProducer(topic + "-producer");
        producer.setNamesrvAddr(namesrv);
        producer.setMqClientApiTimeout(15_000);
        producer.setSendMsgTimeout(15_000);
        producer.start();

        Message reminder = new Message(topic, "reminder".getBytes(UTF_8));
        reminder.setDelayTimeLevel(1);
        producer.send(reminder);

        Message cancellation = new Message(topic, "cancellation".getBytes(UTF_8));
        cancellation.setDelayTimeSec(15);
        String handle = producer.send(cancellation).getRecallHandle();
        producer.recallMessage(topic, handle);

        Message survey = new Message(topic, "survey".getBytes(UTF_8));
        survey.setDeliverTimeMs(System.currentTimeMillis() + 17_000);
        producer.send(survey);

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
        System.out.println(received.take());
        consumer.shutdown();
        producer.shutdown();
    }
}
