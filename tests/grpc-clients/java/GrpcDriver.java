import java.io.Closeable;
import java.nio.ByteBuffer;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Drives the Java gRPC client. */
final class GrpcDriver {
    private final ClientServiceProvider provider = ClientServiceProvider.loadService();
    private final Map<String, Closeable> clients = new ConcurrentHashMap<>();
    private final Map<String, Transaction> transactions = new ConcurrentHashMap<>();
    private final Map<String, MessageView> received = new ConcurrentHashMap<>();
    private final Map<String, CompletableFuture<String>> questions = new ConcurrentHashMap<>();
    private final AtomicLong lastRef = new AtomicLong();

    private GrpcDriver() {}

    public static void main(String[] args) {
        Wire.serve(new GrpcDriver()::run);
    }

    private void run(Form call, Form reply) throws Exception {
        switch (call.get("op")) {
            case "producer" -> clients.put(call.get("client"), provider.newProducerBuilder()
                .setClientConfiguration(configuration(call))
                .setTopics(call.get("topic"))
                .setTransactionChecker(message -> TransactionResolution.valueOf(ask(call, message)))
                .build());
            case "simple" -> clients.put(call.get("client"), provider.newSimpleConsumerBuilder()
                .setClientConfiguration(configuration(call))
                .setConsumerGroup(call.get("group"))
                .setSubscriptionExpressions(subscription(call))
                .setAwaitDuration(call.seconds("await"))
                .build());
            case "push" -> clients.put(call.get("client"), provider.newPushConsumerBuilder()
                .setClientConfiguration(configuration(call))
                .setConsumerGroup(call.get("group"))
                .setSubscriptionExpressions(subscription(call))
                .setMessageListener(message ->
                    ask(call, message).equals("SUCCESS") ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE)
                .build());
            case "send" -> send(call, reply);
            case "commit" -> transactions.get(call.get("id")).commit();
            case "rollback" -> transactions.get(call.get("id")).rollback();
            case "recall" ->
                reply.add("id", producer(call).recallMessage(call.get("topic"), call.get("handle")).getMessageId());
            case "receive" -> consumer(call).receive(Integer.parseInt(call.get("count")), call.seconds("invisible"))
                .forEach(message -> reply.add("message", describe(message).add("ref", keep(received, message))));
            case "ack" -> consumer(call).ack(received.get(call.get("ref")));
            case "change" ->
                consumer(call).changeInvisibleDuration(received.get(call.get("ref")), call.seconds("invisible"));
            case "answer" -> questions.remove(call.get("question")).complete(call.get("verdict"));
            case "close" -> clients.get(call.get("client")).close();
            default -> throw new IllegalArgumentException("no operation " + call.get("op"));
        }
    }

    private Producer producer(Form call) {
        return (Producer) clients.get(call.get("client"));
    }

    private SimpleConsumer consumer(Form call) {
        return (SimpleConsumer) clients.get(call.get("client"));
    }

    private void send(Form call, Form reply) throws ClientException {
        MessageBuilder message = provider.newMessageBuilder()
            .setTopic(call.get("topic"))
            .setBody(call.body())
            .setKeys(call.all("key").toArray(String[]::new));
        call.forEachProperty(message::addProperty);
        call.find("tag").ifPresent(message::setTag);
        call.find("group").ifPresent(message::setMessageGroup);
        call.find("due").map(Long::parseLong).ifPresent(message::setDeliveryTimestamp);
        SendReceipt receipt;
        if (call.find("transactional").isPresent()) {
            Transaction transaction = producer(call).beginTransaction();
            receipt = producer(call).send(message.build(), transaction);
            transactions.put(receipt.getMessageId().toString(), transaction);
        } else {
            receipt = producer(call).send(message.build());
        }
        reply.add("id", receipt.getMessageId()).add("handle", receipt.getRecallHandle());
    }

    private String ask(Form call, MessageView message) {
        CompletableFuture<String> verdict = new CompletableFuture<>();
        Form question = new Form().add("question", keep(questions, verdict)).add("client", call.get("client"));
        Wire.say(question.add("message", describe(message)));
        return verdict.join().toUpperCase(Locale.ROOT);
    }

    private <T> String keep(Map<String, T> table, T value) {
        String ref = Long.toString(lastRef.incrementAndGet());
        table.put(ref, value);
        return ref;
    }

    private static ClientConfiguration configuration(Form call) {
        ClientConfigurationBuilder builder = ClientConfiguration.newBuilder().setEndpoints(call.get("endpoints"));
        call.find("timeout").ifPresent(given -> builder.setRequestTimeout(call.seconds("timeout")));
        call.find("accessKey").ifPresent(key ->
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(key, call.get("secret"))));
        return builder.build();
    }

    private static Map<String, FilterExpression> subscription(Form call) {
        FilterExpressionType kind = call.find("sql").isPresent() ? FilterExpressionType.SQL92 : FilterExpressionType.TAG;
        return Map.of(call.get("topic"), new FilterExpression(call.get("filter"), kind));
    }

    private static Form describe(MessageView message) {
        ByteBuffer buffer = message.getBody();
        byte[] body = new byte[buffer.remaining()];
        buffer.get(body);
        return Form.ofMessage(message.getMessageId(), message.getTopic(), body, message.getKeys(), message.getProperties())
            .add("tag", message.getTag().orElse(null))
            .add("group", message.getMessageGroup().orElse(null))
            .add("due", message.getDeliveryTimestamp().orElse(null))
            .add("attempt", message.getDeliveryAttempt());
    }
}
