import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Gives each user a queue. Needs enableLmq=true and enableMultiDispatch=true. Arguments: NAMESRV TOPIC. */
@SuppressWarnings("deprecation") // Only the pull consumer reads a queue that has no route.
public final class LightQueues {
    public static void main(String[] args) throws Exception {
        String namesrv = args[0];
        String topic = args[1];

        DefaultMQProducer producer = new DefaultMQProducer(topic + "-producer");
        producer.setNamesrvAddr(namesrv);
        producer.setMqClientApiTimeout(15_000);
        producer.setSendMsgTimeout(15_000);
        producer.start();
        Message greeting = new Message(topic, "greeting".getBytes(UTF_8));
        greeting.putUserProperty("INNER_MULTI_DISPATCH", "%LMQ%alice,%LMQ%bob");
        String broker = producer.send(greeting).getMessageQueue().getBrokerName();
        Message receipt = new Message(topic, "receipt".getBytes(UTF_8));
        receipt.putUserProperty("INNER_MULTI_DISPATCH", "%LMQ%bob");
        producer.send(receipt);

        DefaultMQPullConsumer consumer = new DefaultMQPullConsumer(topic + "-consumer");
        consumer.setNamesrvAddr(namesrv);
        consumer.setMqClientApiTimeout(15_000);
        consumer.start();
        // A light queue has no route. Asking about the parent topic teaches the client the broker's address.
        consumer.maxOffset(new MessageQueue(topic, broker, 0));
        for (String user : List.of("alice", "bob")) {
            PullResult result = consumer.pull(new MessageQueue("%LMQ%" + user, broker, 0), "*", 0, 32);
            for (MessageExt message : result.getMsgFoundList()) {
                System.out.println(user + ": " + new String(message.getBody(), UTF_8));
            }
        }
        consumer.shutdown();
        producer.shutdown();
    }
}
