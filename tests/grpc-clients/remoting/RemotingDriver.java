import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Sends and reads through the Java remoting client, for the scenarios that cross protocols. */
@SuppressWarnings("deprecation") // The pull consumer is deprecated, yet widely used.
final class RemotingDriver {
    private static final int TIMEOUT_MILLIS = 15_000;
    private static final int BATCH = 32;

    private RemotingDriver() {}

    public static void main(String[] args) {
        Wire.serve((call, reply) -> {
            switch (call.get("op")) {
                case "send" -> send(call, reply);
                case "read" -> read(call, reply);
                default -> throw new IllegalArgumentException("no operation " + call.get("op"));
            }
        });
    }

    private static <T extends ClientConfig> T configure(T client, Form call) {
        client.setNamesrvAddr(call.get("namesrv"));
        client.setInstanceName("call-" + call.get("call"));
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
        return client;
    }

    private static void send(Form call, Form reply) throws Exception {
        Message message = new Message(call.get("topic"), call.body());
        call.find("tag").ifPresent(message::setTags);
        message.setKeys(call.all("key"));
        call.forEachProperty(message::putUserProperty);
        DefaultMQProducer producer = configure(new DefaultMQProducer("remoting"), call);
        call.find("compression").map(CompressionType::valueOf).ifPresent(producer::setCompressType);
        producer.start();
        try {
            reply.add("id", producer.send(message, TIMEOUT_MILLIS).getMsgId());
        } finally {
            producer.shutdown();
        }
    }

    /** The first batch of each queue. */
    private static void read(Form call, Form reply) throws Exception {
        DefaultMQPullConsumer consumer = configure(new DefaultMQPullConsumer("remoting"), call);
        consumer.start();
        try {
            for (MessageQueue queue : consumer.fetchSubscribeMessageQueues(call.get("topic"))) {
                List<MessageExt> found = consumer.pull(queue, "*", 0, BATCH).getMsgFoundList();
                if (found != null) {
                    found.forEach(message -> reply.add("message", describe(message)));
                }
            }
        } finally {
            consumer.shutdown();
        }
    }

    private static Form describe(MessageExt message) {
        Map<String, String> properties = new HashMap<>(message.getProperties());
        String group = properties.remove(MessageConst.PROPERTY_SHARDING_KEY);
        properties.keySet().removeAll(MessageConst.STRING_HASH_SET);
        List<String> keys = message.getKeys() == null ? List.of() : List.of(message.getKeys().split(" "));
        return Form.ofMessage(message.getMsgId(), message.getTopic(), message.getBody(), keys, properties)
            .add("tag", message.getTags())
            .add("group", group);
    }
}
