import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.Random;
import java.util.function.Consumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** A stock asynchronous producer. benches/compare passes its settings as system properties. */
final class Bench {
    private static final BufferedReader RUNNER = new BufferedReader(new InputStreamReader(System.in, UTF_8));

    final DefaultMQProducer producer = new DefaultMQProducer("bench");
    private final String topic = System.getProperty("topic");
    private final byte[] body = new byte[Integer.getInteger("bytes")];

    private Bench() {
        new Random(1).nextBytes(body);
        producer.setNamesrvAddr(System.getProperty("namesrv"));
    }

    public static void main(String[] args) {
        int status = 0;
        try {
            switch (args[0]) {
                case "load" -> new Load(new Bench()).run();
                case "failover" -> new Gap(new Bench()).run();
                default -> throw new IllegalArgumentException(args[0]);
            }
        } catch (Throwable failure) {
            System.out.println("FAILED: " + failure);
            failure.printStackTrace();
            status = 1;
        }
        // The client's threads would keep the JVM alive.
        System.exit(status);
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

    /** Tells the runner something, or asks it, and returns its answer. */
    static String ask(String request) throws IOException {
        System.out.println("@" + request);
        return RUNNER.readLine();
    }
}
