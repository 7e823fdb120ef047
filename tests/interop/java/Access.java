import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Who may send and read what: permissions, message types and namespaces. */
@SuppressWarnings("deprecation") // The pull consumer and namespaces are deprecated, yet widely used.
final class Access {
    private static final int NO_PERMISSION = 16;

    private Access() {}

    static void permissions(Stage stage) throws Exception {
        stage.send(stage.message("first"), 0);
        stage.read(List.of(stage.queue(0)), 1);
        // A client that keeps its route reaches the broker whatever the permission.
        stage.ask("put-topic " + stage.topic + " 4 perm=2");
        Check.refused("a pull from a write-only topic", NO_PERMISSION, () -> stage.read(stage.queue(0)));
        stage.send(stage.message("write-only"), 0);

        stage.ask("put-topic " + stage.topic + " 4 perm=4");
        Check.equal("a read-only topic", List.of("first", "write-only"),
            Stage.bodies(stage.read(List.of(stage.queue(0)), 2)));
        if (stage.server == Stage.Server.KEELMQ) {
            Check.refused("a send to a read-only topic", NO_PERMISSION,
                () -> stage.send(stage.message("read-only"), 0));
        } else {
            stage.send(stage.message("read-only"), 0);
        }

        stage.ask("put-group " + stage.group + " consumeEnable=false");
        DefaultMQPullConsumer member = stage.puller(stage.group);
        Check.refused("a pull by a disabled group", NO_PERMISSION, () -> member.pull(stage.queue(0), "*", 0, 1));
        stage.ask("put-group " + stage.group + " consumeEnable=true");
        Check.equal("a pull once it is enabled", PullStatus.FOUND,
            member.pull(stage.queue(0), "*", 0, 1).getPullStatus());
    }

    /** Apache RocketMQ checks the type only in its proxy, which remoting clients need not use. */
    static void messageTypes(Stage stage) throws Exception {
        Map<String, Map<String, String>> kinds = Map.of(
            "NORMAL", Map.of(),
            "FIFO", Map.of("__SHARDINGKEY", "key"),
            "DELAY", Map.of("DELAY", "1"),
            "TRANSACTION", Map.of("TRAN_MSG", "true", "PGROUP", stage.group));
        for (String type : kinds.keySet()) {
            String topic = stage.topic + "-" + type;
            stage.ask("put-topic " + topic + " 1 attributes=+message.type=" + type);
            for (String kind : kinds.keySet()) {
                Message message = new Message(topic, kind.getBytes(UTF_8));
                kinds.get(kind).forEach((name, value) -> Stage.with(message, name, value));
                Check.Action send = () -> Stage.acknowledged(stage.producer().send(message));
                // A client that orders messages by choosing their queue sends them as plain ones.
                boolean fits = kind.equals(type) || Set.of("NORMAL", "FIFO").containsAll(List.of(kind, type));
                if (fits || stage.server != Stage.Server.KEELMQ) {
                    send.run();
                } else {
                    String remark = Check.refused(kind + " sent to a " + type + " topic", Delays.MESSAGE_ILLEGAL, send);
                    Check.that("the remark to name the type: " + remark, remark.contains(type));
                }
            }
        }
    }

    /** Two tenants use the same topic and group names. The clients prefix both with the namespace. */
    static void namespaces(Stage stage) throws Exception {
        Map<String, Inbox> inboxes = new HashMap<>();
        for (String tenant : List.of("north", "south")) {
            stage.ask("put-topic " + tenant + "%" + stage.topic + " 1");
            stage.settings = client -> client.setNamespace(tenant);
            stage.followRoutes();
            inboxes.put(tenant, stage.pushConsumer("*").start((message, context) -> message.getReconsumeTimes() > 0));
            Stage.acknowledged(stage.start(new DefaultMQProducer("producer")).send(stage.message(tenant)));
        }
        stage.settings = client -> {};
        for (String tenant : inboxes.keySet()) {
            for (Inbox.Delivery delivery : inboxes.get(tenant).await(tenant, 2)) {
                Check.equal("the topic that the listener sees", stage.topic, delivery.topic());
            }
            MessageQueue retries = Stage.soleQueue("%RETRY%" + tenant + "%" + stage.group);
            Check.equal("the tenant's retries", List.of(tenant), Stage.bodies(stage.read(retries)));
        }
        inboxes.forEach((tenant, inbox) -> Check.equal("deliveries", List.of(tenant, tenant), inbox.bodies()));
        Check.equal("the topic outside any namespace", List.of(), stage.read(stage.queues(), 0));
    }
}
