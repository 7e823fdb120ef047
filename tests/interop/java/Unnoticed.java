import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.producer.SendResult;

/** Changes of leader that fail no send, though the clients keep their old routes throughout. */
final class Unnoticed {
    private static final int SENDS_PER_PHASE = 24;

    private Unnoticed() {}

    static void plannedStop(Stage stage) throws Exception {
        keepRoutes(stage);
        Inbox inbox = stage.pushConsumer("*").start();
        List<String> sent = stage.fill("before", 2);
        inbox.expect(sent);

        // Sends to a chosen queue are never retried, so each must succeed at its first attempt.
        AtomicBoolean handedOver = new AtomicBoolean();
        FutureTask<List<String>> meanwhile = new FutureTask<>(() -> {
            List<String> placed = new ArrayList<>();
            while (!handedOver.get()) {
                placed.addAll(stage.fill("during" + placed.size(), 1));
            }
            return placed;
        });
        new Thread(meanwhile).start();
        stage.ask("stop-leader");
        handedOver.set(true);
        sent.addAll(meanwhile.get());
        sent.addAll(stage.fill("forwarded", 5));
        inbox.expect(sent);

        stage.ask("end-grace");
        stage.ask("rejoin " + Stage.QUEUES);
        stage.checkStored(sent);
    }

    static void standbyRoutes(Stage stage) throws Exception {
        keepRoutes(stage);
        List<String> sent = new ArrayList<>();
        Check.equal("the names sent to", Set.of("broker-a", "broker-a-standby-1", "broker-a-standby-2"),
            sendRound(stage, "before", sent));
        stage.ask("await-route " + stage.topic);
        stage.pushConsumer("*").start().expect(sent);

        stage.ask("kill-leader");
        Check.equal("the names that answered", Set.of("broker-a-standby-1", "broker-a-standby-2"),
            sendRound(stage, "after", sent));
        stage.ask("rejoin " + Stage.QUEUES);
        stage.checkStored(sent);
    }

    private static void keepRoutes(Stage stage) {
        stage.settings = client -> client.setPollNameServerInterval(3_600_000);
    }

    private static Set<String> sendRound(Stage stage, String label, List<String> sent) throws Exception {
        Set<String> names = new TreeSet<>();
        for (int i = 0; i < SENDS_PER_PHASE; i++) {
            String body = label + "-" + i;
            SendResult result = Stage.acknowledged(stage.producer().send(stage.message(body)));
            names.add(result.getMessageQueue().getBrokerName());
            sent.add(Stage.placed(result, body));
        }
        return names;
    }
}
