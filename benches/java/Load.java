import java.util.StringJoiner;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.LongAdder;
import org.apache.rocketmq.client.producer.SendResult;

/** A closed loop: a fixed number of sends in flight, first to warm up and then measured. */
final class Load {
    private static final long BUCKET_NANOS = 10_000;
    /** A send that times out leaves the window while the broker still works on it. */
    private static final int TIMEOUT_MILLIS = 10_000;
    private static final int BUCKETS = (int) (TIMEOUT_MILLIS * 1_000_000L / BUCKET_NANOS);
    private static final int RAMP_STEPS = 8;

    private final Bench bench;
    private final int inFlight = Integer.getInteger("inFlight");
    private final int queues = Integer.getInteger("queues");
    private final Semaphore window = new Semaphore(0);

    // Only while measuring.
    private final AtomicLongArray latencies = new AtomicLongArray(BUCKETS);
    private final LongAdder failures = new LongAdder();
    private volatile boolean measuring;

    // By queue, over the whole run.
    private final AtomicLongArray counts = new AtomicLongArray(queues);
    private final AtomicLongArray ends = new AtomicLongArray(queues);

    Load(Bench bench) {
        this.bench = bench;
    }

    void run() throws Exception {
        bench.producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        bench.producer.start();
        warmUp(Integer.getInteger("warmUp"));

        Bench.ask("start");
        measuring = true;
        long started = System.nanoTime();
        sendFor(Integer.getInteger("seconds"));
        measuring = false;
        double seconds = (System.nanoTime() - started) / 1e9;
        Bench.ask("stop");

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
        Bench.ask("measured " + total + " " + failures + " " + seconds
            + " " + millisAtRank(total * 0.50) + " " + millisAtRank(total * 0.99));

        // A queue must reach past its highest offset, and be long enough for every acknowledgement.
        StringJoiner lengths = new StringJoiner(" ", "lengths ", "");
        for (int queue = 0; queue < queues; queue++) {
            lengths.add(Long.toString(Math.max(counts.get(queue), ends.get(queue))));
        }
        Bench.ask(lengths.toString());
    }

    /** The window doubles during the first half: a cold JVM may never recover from all of it at once. */
    private void warmUp(int seconds) throws Exception {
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
                bench.send(result -> acknowledged(result, System.nanoTime() - sent), this::failed);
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
