import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Kills the leader and times the first acknowledgement of a send started after that.
 * Sends start on a fixed beat, so one that hangs on the dead node does not hold up the next.
 */
final class Gap {
    private static final long BEAT_MILLIS = 5;
    private static final int ACKNOWLEDGEMENTS_BEFORE_KILL = 500;
    private static final long PATIENCE_NANOS = TimeUnit.SECONDS.toNanos(120);

    private final Sender sender;

    private Gap(Sender sender) {
        this.sender = sender;
    }

    /** Takes the name server, the topic and the size of a body. */
    public static void main(String[] args) {
        Runner.runAndExit(() -> new Gap(new Sender(args[0], args[1], Integer.parseInt(args[2]))).run());
    }

    private void run() throws Exception {
        Integer pollMillis = Integer.getInteger("pollMillis");
        if (pollMillis != null) {
            sender.producer.setPollNameServerInterval(pollMillis);
        }
        sender.producer.start();

        AtomicInteger acknowledged = new AtomicInteger();
        long started = System.nanoTime();
        while (acknowledged.get() < ACKNOWLEDGEMENTS_BEFORE_KILL) {
            beat(started, acknowledged::incrementAndGet);
        }

        // Killing from here keeps both ends of the gap on one clock.
        ProcessHandle leader = ProcessHandle.of(Long.parseLong(Runner.ask("leader-pid"))).orElseThrow();
        long killed = System.nanoTime();
        if (!leader.destroyForcibly()) {
            throw new IllegalStateException("cannot kill process " + leader.pid());
        }
        CompletableFuture<Long> resumed = new CompletableFuture<>();
        while (!resumed.isDone()) {
            beat(killed, () -> resumed.complete(System.nanoTime()));
        }
        Runner.ask("gap " + (resumed.get() - killed) / 1e9);
    }

    private void beat(long since, Runnable acknowledged) throws Exception {
        if (System.nanoTime() - since > PATIENCE_NANOS) {
            throw new IllegalStateException("sends are still failing after two minutes");
        }
        Thread.sleep(BEAT_MILLIS);
        sender.send(result -> acknowledged.run(), () -> {});
    }
}
