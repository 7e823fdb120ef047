import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.atomic.LongAdder;

/** Counts and times the calls that end between `start` and `stop`. */
final class Meter {
    /** Long, because a call that times out leaves the window while the broker still works on it. */
    static final int TIMEOUT_MILLIS = 10_000;

    private static final long BUCKET_NANOS = 10_000;
    private static final int BUCKETS = (int) (TIMEOUT_MILLIS * 1_000_000L / BUCKET_NANOS);

    private record Moment(double unix, long cpuNanos) {
        static Moment now() {
            long cpuNanos = ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
            return new Moment(System.currentTimeMillis() / 1e3, cpuNanos);
        }
    }

    private final AtomicLongArray latencies = new AtomicLongArray(BUCKETS);
    private final LongAdder failures = new LongAdder();
    private volatile boolean measuring;
    private Moment start;
    private Moment end;

    void start() {
        start = Moment.now();
        measuring = true;
    }

    void stop() {
        measuring = false;
        end = Moment.now();
    }

    /** `began` is by `System.nanoTime`. */
    void count(boolean succeeded, long began) {
        if (measuring && succeeded) {
            latencies.incrementAndGet((int) Math.min((System.nanoTime() - began) / BUCKET_NANOS, BUCKETS - 1));
        } else if (measuring) {
            failures.increment();
        }
    }

    /** The JSON of `keelmq bench`, with `more` among its members. */
    String report(String more) {
        long total = 0;
        for (int bucket = 0; bucket < BUCKETS; bucket++) {
            total += latencies.get(bucket);
        }
        if (total == 0) {
            throw new IllegalStateException("no call succeeded; " + failures + " failed");
        }
        return """
            {"window": {"start_unix": %s, "end_unix": %s},
             "send": {"messages": %s, "messages_per_second": %s, "failed": %s,
                      "latency_ms": {"p50": %s, "p90": %s, "p99": %s, "p999": %s}},
             "cpu": {"micros_per_message": %s}, %s}""".formatted(
                start.unix(), end.unix(), total, total / (end.unix() - start.unix()), failures,
                millisAtRank(total * 0.5), millisAtRank(total * 0.9),
                millisAtRank(total * 0.99), millisAtRank(total * 0.999),
                (end.cpuNanos() - start.cpuNanos()) / 1e3 / total, more);
    }

    private double millisAtRank(double rank) {
        int bucket = 0;
        for (long seen = 0; seen < rank; bucket++) {
            seen += latencies.get(bucket);
        }
        return bucket * BUCKET_NANOS / 1e6;
    }
}
