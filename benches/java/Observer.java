import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.PrintStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;

/**
 * Producers and a push consumer with default settings, which note all that happens to them:
 * {@code Observer NAMESRV INTERVAL_MILLIS}. benches/gaps.py describes the notes.
 */
final class Observer {
    private interface Send {
        void run(DefaultMQProducer producer, int turn, SendCallback outcome) throws Exception;
    }

    private final PrintStream events = new PrintStream("events", UTF_8);
    private final String namesrv;
    private final long intervalMillis;

    private Observer(String namesrv, long intervalMillis) throws IOException {
        this.namesrv = namesrv;
        this.intervalMillis = intervalMillis;
    }

    public static void main(String[] args) {
        Runner.runAndExit(() -> {
            new Observer(args[0], Long.parseLong(args[1])).start();
            Runner.ask("started");
        });
    }

    private void start() throws MQClientException {
        produce("sync", (producer, turn, outcome) -> outcome.onSuccess(producer.send(message("plain"))));
        produce("async", (producer, turn, outcome) -> producer.send(message("plain"), outcome));
        produce("ordered", (producer, turn, outcome) ->
            outcome.onSuccess(producer.send(message("ordered"), new SelectMessageQueueByHash(), turn)));

        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("java-" + ProcessHandle.current().pid());
        consumer.setNamesrvAddr(namesrv);
        consumer.setInstanceName("consumer");
        consumer.subscribe("fed", "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (batch, context) -> {
            note("consumer", batch.get(0).getQueueId(), "ok");
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    private void produce(String mode, Send send) throws MQClientException {
        DefaultMQProducer producer = new DefaultMQProducer(mode);
        producer.setNamesrvAddr(namesrv);
        // Its own routes and connections, as if it were in a process of its own.
        producer.setInstanceName(mode);
        producer.start();
        SendCallback outcome = new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                note(mode, 0, result.getSendStatus() == SendStatus.SEND_OK ? "ok" : "failed");
            }

            @Override
            public void onException(Throwable error) {
                System.err.println(mode + " failed: " + error);
                note(mode, 0, "failed");
            }
        };
        new Thread(() -> {
            for (int turn = 0; ; turn++) {
                try {
                    Thread.sleep(intervalMillis);
                    send.run(producer, turn, outcome);
                } catch (Exception error) {
                    outcome.onException(error);
                }
            }
        }).start();
    }

    private static Message message(String topic) {
        return new Message(topic, "gap".getBytes(UTF_8));
    }

    private void note(String mode, int lane, String outcome) {
        events.println(System.currentTimeMillis() + " " + mode + " " + lane + " " + outcome);
    }
}
