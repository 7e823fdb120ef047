import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.QueryResult;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** Clients write traces to a topic that the broker provides, keyed by the message's id. */
@SuppressWarnings("deprecation") // The producer's admin calls are deprecated, yet widely used.
final class Traces {
    private static final String TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC";

    private Traces() {}

    static void run(Stage stage) throws Exception {
        stage.ask("await-route " + TRACE_TOPIC);
        DefaultMQProducer producer = stage.start(new DefaultMQProducer(stage.group + "-producer", true, null));
        DefaultMQPushConsumer consumer = stage.configure(new DefaultMQPushConsumer(stage.group, true, null));
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(stage.topic, "*");
        new Inbox(consumer).start();
        String id = Stage.acknowledged(producer.send(stage.message("traced"))).getMsgId();

        // A trace message holds records that end in \2, each of fields that end in \1.
        Map<String, List<String>> steps = new HashMap<>();
        Check.eventually("a trace of each step", () -> {
            Thread.sleep(200);
            QueryResult found =
                Check.onceRouted("a trace", () -> producer.queryMessage(TRACE_TOPIC, id, 32, 0, Long.MAX_VALUE));
            for (String record : String.join("", Stage.bodies(found.getMessageList())).split("\2")) {
                List<String> fields = List.of(record.split("\1"));
                steps.put(fields.get(0), fields);
            }
            return steps.keySet().containsAll(Set.of("Pub", "SubBefore", "SubAfter"));
        });
        Check.equal("the traced send", List.of("DefaultRegion", producer.getProducerGroup(), stage.topic, id),
            steps.get("Pub").subList(2, 6));
        Check.equal("the traced delivery", List.of("DefaultRegion", stage.group), steps.get("SubBefore").subList(2, 4));
    }
}
