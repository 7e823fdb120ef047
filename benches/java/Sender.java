import java.util.Random;
import java.util.function.Consumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** A stock asynchronous producer, not yet started. */
final class Sender {
    final DefaultMQProducer producer = new DefaultMQProducer("bench");
    private final String topic;
    private final byte[] body;

    Sender(String namesrv, String topic, int bodyBytes) {
        this.topic = topic;
        body = new byte[bodyBytes];
        new Random(1).nextBytes(body);
        producer.setNamesrvAddr(namesrv);
    }

    /** Sends one message and calls exactly one of the two callbacks. Only SEND_OK is a success. */
    void send(Consumer<SendResult> acknowledged, Runnable failed) throws Exception {
        SendCallback callback = new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                if (result.getSendStatus() == SendStatus.SEND_OK) {
                    acknowledged.accept(result);
                } else {
                    failed.run();
                }
            }

            @Override
            public void onException(Throwable error) {
                failed.run();
            }
        };
        producer.send(new Message(topic, body), callback);
    }
}
