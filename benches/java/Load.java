import java.util.StringJoiner;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.LongAdder;
import org.apache.rocketmq.client.producer.SendResult;

/** A closed loop: a fixed number of sends in flight, first to warm up and then measured. */
final class Load {
    private static final long BUCKET_NANOS = 10_000;
    /** Ten seconds, well past the send timeout. */
    private static final int BUCKETS = 1_000_000;

    private final Bench bench;
    private final int inFlight = Integer.getInteger("inFlight");
    private final int queues = Integer.getInteger("queues");
    private final Semaphore window = new Semaphore(inFlight);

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
        bench.producer.start();
        sendFor(Integer.getInteger("warmUp"));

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

    private void sendFor(int seconds) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(seconds);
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
