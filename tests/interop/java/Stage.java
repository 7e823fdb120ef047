import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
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
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** One scenario's topic, which starts empty with four queues, and the clients that use it. */
@SuppressWarnings("deprecation") // The pull consumer is deprecated, yet widely used.
final class Stage {
    static final int QUEUES = 4;
    static final String BROKER = "broker-a";

    /** The broker under test. A scenario asks only where keelmq differs on purpose, or 4.9 from 5.x. */
    enum Server { KEELMQ, APACHE_4, APACHE_5 }

    final String namesrv;
    final String topic;
    final String group;
    final Server server;
    /** Applied to every client made afterwards. */
    Consumer<ClientConfig> settings = client -> {};

    private final String scenario;
    private final List<ClientConfig> clients = new ArrayList<>();
    private DefaultMQProducer producer;
    private DefaultMQPullConsumer puller;

    Stage(String namesrv, String scenario, String topic) throws IOException {
        this.namesrv = namesrv;
        this.scenario = scenario;
        this.topic = topic;
        this.group = topic + "-group";
        this.server = Server.valueOf(query("server"));
    }

    /** Asks the runner something. harness/stagehand.py lists the requests. */
    String query(String request) throws IOException {
        return Runner.ask(scenario + " " + request);
    }

    /** Has the runner act on the cluster, and waits until it has. */
    void ask(String request) throws IOException {
        Check.equal("the answer to " + request, "done", query(request));
    }

    /**
     * Has the runner act once every scenario of the act is ready for it, and keeps busy meanwhile.
     * Returns the time at which it acted.
     */
    long cue(String request, Check.Action meanwhile) throws Exception {
        while (true) {
            meanwhile.run();
            String answer = query("cue " + request);
            if (!answer.equals("waiting")) {
                return Long.parseLong(answer);
            }
            Thread.sleep(50);
        }
    }

    /** Returns once no other scenario of the act will run until this one has ended. */
    void awaitSolitude() throws Exception {
        while (query("solitude").equals("waiting")) {
            Thread.sleep(50);
        }
    }

    /** Leaves the processor to the scenarios that are still running. */
    void stopClients() {
        for (ClientConfig client : clients) {
            if (client instanceof DefaultMQProducer sender) {
                sender.shutdown();
            } else if (client instanceof DefaultMQPushConsumer consumer) {
                consumer.shutdown();
            } else if (client instanceof DefaultMQPullConsumer consumer) {
                consumer.shutdown();
            }
        }
    }

    /** Gives a client its own id and connections, as if it were in a process of its own. */
    <T extends ClientConfig> T configure(T client) {
        client.setNamesrvAddr(namesrv);
        client.setInstanceName(topic + "-" + clients.size());
        clients.add(client);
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
            producer = start(new DefaultMQProducer(topic + "-producer"));
        }
        return producer;
    }

    <T extends DefaultMQProducer> T start(T sender) throws MQClientException {
        configure(sender).setSendMsgTimeout(15_000);
        sender.start();
        return sender;
    }

    DefaultMQPullConsumer puller() throws MQClientException {
        if (puller == null) {
            puller = puller(topic + "-puller");
        }
        return puller;
    }

    DefaultMQPullConsumer puller(String consumerGroup) throws MQClientException {
        DefaultMQPullConsumer consumer = configure(new DefaultMQPullConsumer(consumerGroup));
        consumer.start();
        return consumer;
    }

    /** Clients made afterwards soon find a new topic, such as their retry topic, or a new leader. */
    void followRoutes() {
        settings = settings.andThen(client -> client.setPollNameServerInterval(500));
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

    /** The only queue of a retry, dead-letter or light topic. */
    static MessageQueue soleQueue(String topic) {
        return new MessageQueue(topic, BROKER, 0);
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

    static List<String> bodies(Collection<MessageExt> messages) {
        return messages.stream().map(Stage::body).toList();
    }

    /** Sets a property, even one of RocketMQ's own. */
    static Message with(Message message, String name, Object value) {
        MessageAccessor.putProperty(message, name, value.toString());
        return message;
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
