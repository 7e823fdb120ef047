import java.util.Arrays;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;

/** Push consumers that leave their queues to the broker, and pop. Only 5.x clients can. */
final class Popping {
    /** The client's own first back-off. */
    private static final long RETRY_MILLIS = 10_000;

    private Popping() {}

    static boolean isInClient() {
        return Arrays.stream(DefaultMQPushConsumer.class.getMethods())
            .anyMatch(method -> method.getName().equals("setClientRebalance"));
    }

    static void run(Stage stage) throws Exception {
        stage.ask("pop-mode " + stage.group);
        stage.send(stage.message("fails-once"), 0);
        List<String> sent = stage.fill("plain", 10);
        Inbox inbox = stage.pushConsumer("*");
        DefaultMQPushConsumer.class.getMethod("setClientRebalance", boolean.class).invoke(inbox.consumer, false);
        inbox.start((message, context) -> !Stage.body(message).equals("fails-once") || message.getReconsumeTimes() > 0);
        inbox.expect("plain", sent);
        for (int queue = 1; queue < Stage.QUEUES; queue++) {
            stage.send(stage.message("level"), queue);
        }

        List<Inbox.Delivery> tries = inbox.await("fails-once", 2);
        Check.equal("counts", List.of(0, 1), tries.stream().map(Inbox.Delivery::reconsumeTimes).toList());
        Check.that("a handle, which a pulled message lacks", tries.get(0).message().getProperty("POP_CK") != null);
        Check.that("a pause before the retry", tries.get(1).millis() - tries.get(0).millis() >= RETRY_MILLIS);
        stage.ask("await-committed " + stage.group + " 11");
        inbox.expect("plain", sent);
    }
}
