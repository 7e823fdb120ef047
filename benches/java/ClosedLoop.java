import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** A fixed number of sends in flight, first to warm up and then measured. */
final class ClosedLoop {
    interface Send {
        /** Tells `ended`, once, whether the message was acknowledged. */
        void begin(Consumer<Boolean> ended) throws Exception;
    }

    private static final int RAMP_STEPS = 8;

    private final Send send;
    private final int inFlight;
    private final Semaphore window = new Semaphore(0);
    private final Meter meter = new Meter();

    ClosedLoop(Send send, int inFlight) {
        this.send = send;
        this.inFlight = inFlight;
    }

    /** Returns once every send has ended. */
    Meter run(double warmUpSeconds, double seconds) throws Exception {
        warmUp(warmUpSeconds);
        meter.start();
        sendFor(seconds);
        meter.stop();
        if (!window.tryAcquire(inFlight, 60, TimeUnit.SECONDS)) {
            throw new IllegalStateException("some sends neither succeeded nor failed");
        }
        return meter;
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
                long began = System.nanoTime();
                send.begin(acknowledged -> {
                    meter.count(acknowledged, began);
                    window.release();
                });
            }
        }
    }
}
