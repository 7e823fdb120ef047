import static java.nio.charset.StandardCharsets.UTF_8;

import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** Sends a request and waits for a consumer's reply. Arguments: NAMESRV TOPIC. */
public final class RequestReply {
    public static void main(String[] args) throws Exception {
        String namesrv = args[0];
        String topic = args[1];

        DefaultMQProducer producer = new DefaultMQProducer(topic + "-producer");
        producer.setNamesrvAddr(namesrv);
        producer.setMqClientApiTimeout(15_000);
        producer.setSendMsgTimeout(15_000);
        producer.start();

        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(topic + "-consumer");
        consumer.setNamesrvAddr(namesrv);
        consumer.setMqClientApiTimeout(15_000);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (requests, context) -> {
            MessageExt request = requests.get(0);
            byte[] answer = ("hello, " + new String(request.getBody(), UTF_8)).getBytes(UTF_8);
            try {
                producer.send(MessageUtil.createReplyMessage(request, answer));
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            } catch (MQClientException | MQBrokerException | RemotingException | InterruptedException error) {
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
        });
        consumer.start();

        Message reply = producer.request(new Message(topic, "world".getBytes(UTF_8)), 30_000);
        System.out.println(new String(reply.getBody(), UTF_8));
        consumer.shutdown();
        producer.shutdown();
    }
}
