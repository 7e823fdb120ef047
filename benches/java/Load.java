import java.util.StringJoiner;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.LongAdder;
import org.apache.rocketmq.client.producer.SendResult;

/**
 * A closed loop: a fixed number of sends in flight, first to warm up and then measured.
 * One JVM runs loop after loop, so that it is equally warm for every system.
 */
final class Load {
    private static final long BUCKET_NANOS = 10_000;
    /** A send that times out leaves the window while the broker still works on it. */
    private static final int TIMEOUT_MILLIS = 10_000;
    private static final int BUCKETS = (int) (TIMEOUT_MILLIS * 1_000_000L / BUCKET_NANOS);
    private static final int RAMP_STEPS = 8;

    private final Sender sender;
    private final int inFlight;
    private final Semaphore window = new Semaphore(0);

    // Only while measuring.
    private final AtomicLongArray latencies = new AtomicLongArray(BUCKETS);
    private final LongAdder failures = new LongAdder();
    private volatile boolean measuring;

    // By queue, over the whole loop.
    private final AtomicLongArray counts;
    private final AtomicLongArray ends;

    private Load(Sender sender, int queues, int inFlight) {
        this.sender = sender;
        this.inFlight = inFlight;
        counts = new AtomicLongArray(queues);
        ends = new AtomicLongArray(queues);
    }

    /** The runner answers each report with the next order, and the last with "done". */
    public static void main(String[] args) {
        Runner.runAndExit(() -> {
            String order = Runner.ask("ready");
            while (!order.equals("done")) {
                order = Runner.ask(carryOut(order.split(" ")));
            }
        });
    }

    /** An order is: name server, topic, body bytes, queues, in flight, seconds of warm-up, seconds. */
    private static String carryOut(String[] order) {
        Sender sender = new Sender(order[0], order[1], Integer.parseInt(order[2]));
        try {
            Load load = new Load(sender, Integer.parseInt(order[3]), Integer.parseInt(order[4]));
            return "report " + load.run(Double.parseDouble(order[5]), Double.parseDouble(order[6]));
        } catch (Exception failure) {
            return "failed " + failure;
        } finally {
            sender.producer.shutdown();
        }
    }

    /** Reports in the JSON of `keelmq bench`, with the least length of each queue added. */
    private String run(double warmUpSeconds, double seconds) throws Exception {
        sender.producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        sender.producer.start();
        warmUp(warmUpSeconds);

        double start = System.currentTimeMillis() / 1e3;
        measuring = true;
        sendFor(seconds);
        measuring = false;
        double end = System.currentTimeMillis() / 1e3;

        if (!window.tryAcquire(inFlight, 60, TimeUnit.SECONDS)) {
            throw new IllegalStateException("some sends neither succeeded nor failed");
        }
        long total = 0;
        for (int bucket = 0; bucket < BUCKETS; bucket++) {
            total += latencies.get(bucket);
        }
        if (total == 0) {
            throw new IllegalStateException("no send was acknowledged; " + failures + " failed");
        }
        // A queue must reach past its highest offset, and be long enough for every acknowledgement.
        StringJoiner lengths = new StringJoiner(",");
        for (int queue = 0; queue < counts.length(); queue++) {
            lengths.add(Long.toString(Math.max(counts.get(queue), ends.get(queue))));
        }
        return """
            {"window": {"start_unix": %s, "end_unix": %s},
             "send": {"messages": %s, "messages_per_second": %s, "failed": %s,
                      "latency_ms": {"p50": %s, "p90": %s, "p99": %s, "p999": %s}},
             "lengths": [%s]}""".formatted(
                start, end, total, total / (end - start), failures,
                millisAtRank(total * 0.5), millisAtRank(total * 0.9),
                millisAtRank(total * 0.99), millisAtRank(total * 0.999), lengths);
    }

    /** The window doubles during the first half: a cold JVM may never recover from all of it at once. */
    private void warmUp(double seconds) throws Exception {
        int opened = 0;
        for (int halvings = RAMP_STEPS; halvings > 0; halvings--) {
            int size = Math.max(1, inFlight >> halvings);
            window.release(size - opened);
            opened = size;
            sendFor(seconds / 2.0 / RAMP_STEPS);
        }
        window.release(inFlight - opened);
        sendFor(seconds / 2.0);
    }

    private void sendFor(double seconds) throws Exception {
        long deadline = System.nanoTime() + (long) (seconds * 1e9);
        while (System.nanoTime() - deadline < 0) {
            if (window.tryAcquire(10, TimeUnit.MILLISECONDS)) {
                long sent = System.nanoTime();
                sender.send(result -> acknowledged(result, System.nanoTime() - sent), this::failed);
            }
        }
    }

    private void acknowledged(SendResult result, long nanos) {
        int queue = result.getMessageQueue().getQueueId();
        counts.incrementAndGet(queue);
        ends.accumulateAndGet(queue, result.getQueueOffset() + 1, Math::max);
        if (measuring) {
            latencies.incrementAndGet((int) Math.min(nanos / BUCKET_NANOS, BUCKETS - 1));
        }
        window.release();
    }

    private void failed() {
        if (measuring) {
            failures.increment();
        }
        window.release();
    }

    private double millisAtRank(double rank) {
        int bucket = 0;
        for (long seen = 0; seen < rank; bucket++) {
            seen += latencies.get(bucket);
        }
        return bucket * BUCKET_NANOS / 1e6;
    }
}
