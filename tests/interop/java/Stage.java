import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** One scenario's topic, which starts empty with four queues, and the clients that use it. */
@SuppressWarnings("deprecation") // The pull consumer is deprecated, yet widely used.
final class Stage {
    static final int QUEUES = 4;
    static final String BROKER = "broker-a";

    final String topic;
    final String group;
    /** Applied to every client made afterwards. */
    Consumer<ClientConfig> settings = client -> {};

    private final String namesrv;
    private final BufferedReader runner = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    private int clients;
    private DefaultMQProducer producer;
    private DefaultMQPullConsumer puller;

    Stage(String namesrv, String topic) {
        this.namesrv = namesrv;
        this.topic = topic;
        this.group = topic + "-group";
    }

    /** Has the runner act on the cluster, and waits until it has. */
    void ask(String request) throws IOException {
        System.out.println("@" + request);
        Check.equal("the answer to " + request, "done", runner.readLine());
    }

    /** Gives a client its own id and connections, as if it were in a process of its own. */
    <T extends ClientConfig> T configure(T client) {
        client.setNamesrvAddr(namesrv);
        client.setInstanceName("client-" + clients++);
        // A push consumer skips the heartbeat that announces a rebalance if another is under way,
        // and a broker may then refuse its pulls as "not latest" until the next one.
        client.setHeartbeatBrokerInterval(2_000);
        // A cold JVM on a busy machine can spend the default 3 s on its first request.
        client.setMqClientApiTimeout(15_000);
        settings.accept(client);
        return client;
    }

    DefaultMQProducer producer() throws MQClientException {
        if (producer == null) {
            producer = configure(new DefaultMQProducer(topic + "-producer"));
            producer.setSendMsgTimeout(15_000);
            producer.start();
        }
        return producer;
    }

    DefaultMQPullConsumer puller() throws MQClientException {
        if (puller == null) {
            puller = configure(new DefaultMQPullConsumer(topic + "-puller"));
            puller.start();
        }
        return puller;
    }

    /** A member of {@link #group}, not yet started. */
    Inbox pushConsumer(String tags) throws MQClientException {
        DefaultMQPushConsumer consumer = configure(new DefaultMQPushConsumer(group));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(topic, tags);
        return new Inbox(consumer);
    }

    MessageQueue queue(int id) {
        return new MessageQueue(topic, BROKER, id);
    }

    List<MessageQueue> queues() {
        return IntStream.range(0, QUEUES).mapToObj(this::queue).toList();
    }

    Message message(String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    SendResult send(Message message, int queue) throws Exception {
        return acknowledged(producer().send(message, queue(queue)));
    }

    /** Sends {@code count} messages to each queue and returns them as {@link #placed} would. */
    List<String> fill(String label, int count) throws Exception {
        List<String> sent = new ArrayList<>();
        for (int i = 0; i < count * QUEUES; i++) {
            String body = label + "-" + i;
            sent.add(placed(send(message(body), i % QUEUES), body));
        }
        return sent;
    }

    /** Everything in a queue, checking that its offsets count up from 0. */
    List<MessageExt> read(MessageQueue queue) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        while (true) {
            PullResult result = puller().pull(queue, "*", messages.size(), 32);
            if (result.getPullStatus() == PullStatus.NO_NEW_MSG) {
                return messages;
            }
            Check.equal("pull status", PullStatus.FOUND, result.getPullStatus());
            for (MessageExt message : result.getMsgFoundList()) {
                Check.equal("queue offset", (long) messages.size(), message.getQueueOffset());
                messages.add(message);
            }
        }
    }

    /** Everything in the queues, once it amounts to at least {@code count} messages. */
    List<MessageExt> read(Collection<MessageQueue> queues, int count) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        // Apache RocketMQ acknowledges a message before it can be read.
        Check.eventually(count + " stored messages", () -> {
            messages.clear();
            for (MessageQueue queue : queues) {
                messages.addAll(read(queue));
            }
            return messages.size() >= count;
        });
        return messages;
    }

    void checkStored(Collection<String> sent) throws Exception {
        Check.sameItems("stored messages", sent, placed(read(queues(), sent.size())));
    }

    static SendResult acknowledged(SendResult result) {
        Check.equal("send status", SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    static String body(Message message) {
        return new String(message.getBody(), UTF_8);
    }

    /** A message with its place, {@code queue@offset:body}: what senders and readers must agree on. */
    static String placed(int queue, long offset, String body) {
        return queue + "@" + offset + ":" + body;
    }

    static String placed(SendResult result, String body) {
        return placed(result.getMessageQueue().getQueueId(), result.getQueueOffset(), body);
    }

    static List<String> placed(Collection<MessageExt> messages) {
        return messages.stream()
            .map(message -> placed(message.getQueueId(), message.getQueueOffset(), body(message)))
            .toList();
    }
}
