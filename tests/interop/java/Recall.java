import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.List;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;

/** Taking back a timed message. Only 5.x clients can, so their methods are called by name. */
final class Recall {
    private static final int NO_PERMISSION = 16;
    private static final int ILLEGAL_OPERATION = 604;
    /** Time for a recall to arrive, however busy the machine is. */
    private static final long DELAY_MILLIS = 25_000;

    private Recall() {}

    static boolean isInClient() {
        return Arrays.stream(DefaultMQProducer.class.getMethods())
            .anyMatch(method -> method.getName().equals("recallMessage"));
    }

    static void run(Stage stage) throws Exception {
        String other = stage.topic + "-other";
        stage.ask("put-topic " + other + " 1");
        SendResult recalled = sendTimed(stage, "recalled");
        Check.refused("a handle of another topic", ILLEGAL_OPERATION, () -> recall(stage, other, recalled));
        Check.equal("the recalled id", recalled.getMsgId(), recall(stage, stage.topic, recalled));
        if (stage.server == Stage.Server.KEELMQ) {
            Check.refused("a second recall", ILLEGAL_OPERATION, () -> recall(stage, stage.topic, recalled));
        } else {
            recall(stage, stage.topic, recalled);
        }
        Check.equal("a plain message's handle", null, handle(stage.send(stage.message("plain"), 1)));

        SendResult kept = sendTimed(stage, "kept");
        stage.read(List.of(stage.queue(0)), 1);
        // Apache RocketMQ may fire early, and judges a recall by the clock, so let a later timer pass first.
        stage.send(Stage.with(stage.message("later"), "TIMER_DELAY_MS", 3_000), 0);
        Check.equal("delivered", List.of("kept", "later"), Stage.bodies(stage.read(List.of(stage.queue(0)), 2)));
        Check.refused("a recall that comes too late", ILLEGAL_OPERATION, () -> recall(stage, stage.topic, kept));
    }

    static void switchedOff(Stage stage) throws Exception {
        SendResult timed = sendTimed(stage, "timed");
        Check.refused("a recall", NO_PERMISSION, () -> recall(stage, stage.topic, timed));
    }

    private static SendResult sendTimed(Stage stage, String body) throws Exception {
        return stage.send(Stage.with(stage.message(body), "TIMER_DELAY_MS", DELAY_MILLIS), 0);
    }

    private static Object handle(SendResult sent) throws ReflectiveOperationException {
        return SendResult.class.getMethod("getRecallHandle").invoke(sent);
    }

    private static Object recall(Stage stage, String topic, SendResult sent) throws Exception {
        try {
            return DefaultMQProducer.class.getMethod("recallMessage", String.class, String.class)
                .invoke(stage.producer(), topic, handle(sent));
        } catch (InvocationTargetException wrapped) {
            throw wrapped.getCause() instanceof Exception cause ? cause : wrapped;
        }
    }
}
