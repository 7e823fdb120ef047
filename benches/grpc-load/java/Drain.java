import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;

/**
 * Receives and acknowledges a known number of messages, each of which must come exactly once. It keeps
 * some leased until all have come, and takes each to acknowledge at random from among them.
 */
final class Drain {
    private static final int BATCH = 32;
    private static final int RECEIVES_IN_FLIGHT = 8;
    /** Apache RocketMQ works on each lease again when it would have ended. That is left outside the run. */
    private static final Duration INVISIBLE = Duration.ofHours(2);
    private static final int PATIENCE_SECONDS = 30;
    /** The shares of the acks between which it measures: the first are cold, and the last wait for stragglers. */
    private static final double FROM = 0.15;
    private static final double UNTIL = 0.9;

    private final SimpleConsumer consumer;
    private final int messages;
    private final int bodyBytes;
    private final int kept;
    private final int inFlight;

    private final Meter meter = new Meter();
    /** What the client's threads leave to the one that runs this, which alone touches the fields below. */
    private final BlockingQueue<Runnable> replies = new LinkedBlockingQueue<>();
    private final Random random = new Random(1);
    private final Set<String> received = new HashSet<>();
    private final List<MessageView> leased = new ArrayList<>();
    private int awaited;
    private int acksBegun;
    private int acksEnded;
    private int leastLeased = Integer.MAX_VALUE;

    Drain(SimpleConsumer consumer, int messages, int bodyBytes, int kept, int inFlight) {
        this.consumer = consumer;
        this.messages = messages;
        this.bodyBytes = bodyBytes;
        this.kept = kept;
        this.inFlight = inFlight;
    }

    String run() throws InterruptedException {
        proceedTo((messages - kept) * FROM);
        leastLeased = leased.size();
        meter.start();
        proceedTo((messages - kept) * UNTIL);
        meter.stop();
        String report = meter.report("\"least_leased\": " + leastLeased);
        proceedTo(messages);
        return report;
    }

    private void proceedTo(double acks) throws InterruptedException {
        long progressed = System.nanoTime();
        while (acksEnded < acks) {
            // Never more than are left, so that no poll is still held at the end.
            while (received.size() + awaited < messages && awaited <= (RECEIVES_IN_FLIGHT - 1) * BATCH
                    && leased.size() + awaited < kept + RECEIVES_IN_FLIGHT * BATCH) {
                receive(Math.min(BATCH, messages - received.size() - awaited));
            }
            while (acksBegun - acksEnded < inFlight && leased.size() > (received.size() < messages ? kept : 0)) {
                acknowledge();
            }
            leastLeased = Math.min(leastLeased, leased.size());
            int before = received.size() + acksEnded;
            for (Runnable reply = replies.poll(1, TimeUnit.SECONDS); reply != null; reply = replies.poll()) {
                reply.run();
            }
            if (received.size() + acksEnded > before) {
                progressed = System.nanoTime();
            } else if (System.nanoTime() - progressed > TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS)) {
                throw new IllegalStateException("only " + received.size() + " messages of " + messages + " came");
            }
        }
    }

    private void receive(int count) {
        awaited += count;
        consumer.receiveAsync(count, INVISIBLE).whenComplete((batch, error) -> replies.add(() -> {
            require(error, "a receive");
            awaited -= count;
            batch.forEach(this::keep);
        }));
    }

    private void keep(MessageView message) {
        if (!received.add(message.getMessageId().toString()) || message.getBody().remaining() != bodyBytes) {
            throw new IllegalStateException("a message came twice, or with another body: " + message);
        }
        leased.add(message);
    }

    private void acknowledge() {
        Collections.swap(leased, random.nextInt(leased.size()), leased.size() - 1);
        acksBegun++;
        long began = System.nanoTime();
        consumer.ackAsync(leased.remove(leased.size() - 1)).whenComplete((nothing, error) -> {
            meter.count(error == null, began);
            replies.add(() -> {
                require(error, "an ack");
                acksEnded++;
            });
        });
    }

    private static void require(Throwable error, String call) {
        if (error != null) {
            throw new IllegalStateException(call + " failed: " + error);
        }
    }
}
