import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import org.apache.rocketmq.client.QueryResult;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Finds a stored message by a key and by each of its ids. Arguments: NAMESRV TOPIC. */
public final class Lookups {
    public static void main(String[] args) throws Exception {
        String namesrv = args[0];
        String topic = args[1];

        DefaultMQProducer producer = new DefaultMQProducer(topic + "-producer");
        producer.setNamesrvAddr(namesrv);
        producer.setMqClientApiTimeout(15_000);
        producer.setSendMsgTimeout(15_000);
        producer.start();
        Message message = new Message(topic, "parcel".getBytes(UTF_8));
        message.setKeys(List.of("order-1", "customer-7"));
        SendResult sent = producer.send(message);

        DefaultMQAdminExt admin = new DefaultMQAdminExt(15_000);
        admin.setNamesrvAddr(namesrv);
        admin.setMqClientApiTimeout(15_000);
        admin.start();
        QueryResult byKey = admin.queryMessage(topic, "customer-7", 32, 0, Long.MAX_VALUE);
        print("key", byKey.getMessageList().get(0));
        print("unique key", admin.viewMessage(topic, sent.getMsgId()));
        print("offset id", admin.viewMessage(topic, sent.getOffsetMsgId()));
        admin.shutdown();
        producer.shutdown();
    }

    private static void print(String way, MessageExt message) {
        System.out.println("by " + way + ": " + new String(message.getBody(), UTF_8));
    }
}
