import static java.lang.Double.parseDouble;
import static java.lang.Integer.parseInt;

import java.time.Duration;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.atomic.LongAdder;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.producer.Producer;

/** Measures the producer and the simple consumer of the gRPC client. */
final class GrpcLoad {
    private static final ClientServiceProvider CLIENTS = ClientServiceProvider.loadService();
    /** The least that Apache's proxy allows. */
    private static final Duration LONG_POLL = Duration.ofSeconds(5);

    private final ClientConfiguration configuration;
    private final String topic;
    private final int bodyBytes;
    private final int inFlight;

    private GrpcLoad(String endpoint, String topic, int bodyBytes, int inFlight) {
        configuration = ClientConfiguration.newBuilder()
            .setEndpoints(endpoint)
            .enableSsl(false)
            .setRequestTimeout(Duration.ofMillis(Meter.TIMEOUT_MILLIS))
            .build();
        this.topic = topic;
        this.bodyBytes = bodyBytes;
        this.inFlight = inFlight;
    }

    public static void main(String[] args) {
        Orders.serve(GrpcLoad::carryOut);
    }

    /**
     * An order is: endpoint, topic, body bytes, in flight, and then either `send`, seconds of warm-up, seconds;
     * or `pop`, the messages in the topic, how many of them to keep leased.
     */
    private static String carryOut(String[] order) throws Exception {
        GrpcLoad load = new GrpcLoad(order[0], order[1], parseInt(order[2]), parseInt(order[3]));
        return order[4].equals("send")
            ? load.send(parseDouble(order[5]), parseDouble(order[6]))
            : load.pop(parseInt(order[5]), parseInt(order[6]));
    }

    private String send(double warmUpSeconds, double seconds) throws Exception {
        byte[] body = new byte[bodyBytes];
        new Random(1).nextBytes(body);
        Message message = CLIENTS.newMessageBuilder().setTopic(topic).setBody(body).build();
        LongAdder acknowledged = new LongAdder();
        LongAdder failed = new LongAdder();
        try (Producer producer = CLIENTS.newProducerBuilder()
                .setClientConfiguration(configuration).setTopics(topic).setMaxAttempts(1).build()) {
            ClosedLoop.Send send = ended -> producer.sendAsync(message).whenComplete((receipt, error) -> {
                (error == null ? acknowledged : failed).increment();
                ended.accept(error == null);
            });
            Meter meter = new ClosedLoop(send, inFlight).run(warmUpSeconds, seconds);
            return meter.report("\"acknowledged\": %s, \"unacknowledged\": %s".formatted(acknowledged, failed));
        }
    }

    /** The group has the topic's name. */
    private String pop(int messages, int kept) throws Exception {
        try (SimpleConsumer consumer = CLIENTS.newSimpleConsumerBuilder()
                .setClientConfiguration(configuration).setConsumerGroup(topic).setAwaitDuration(LONG_POLL)
                .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL)).build()) {
            return new Drain(consumer, messages, bodyBytes, kept, inFlight).run();
        }
    }
}
