import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;

/** Orderly consumers, and the queue locks behind them. */
final class Ordering {
    private static final long LOCK_MILLIS = 60_000;
    private static final List<List<Integer>> HALVES = List.of(List.of(0, 1), List.of(2, 3));

    private record Turn(String member, int queue, long offset, String placed) {}

    private final Stage stage;
    private final Queue<Turn> turns = new ConcurrentLinkedQueue<>();
    private final AtomicIntegerArray listeners = new AtomicIntegerArray(Stage.QUEUES);
    private volatile boolean overlapped;

    private Ordering(Stage stage) {
        this.stage = stage;
    }

    static void handOver(Stage stage) throws Exception {
        Ordering group = new Ordering(stage);
        List<String> backlog = stage.fill("alone", 25);
        Inbox first = group.join("first");
        group.expect(backlog, queue -> "first");

        // The second member joins while messages keep coming.
        List<String> inFlight = stage.fill("in-flight", 10);
        Inbox second = group.join("second");
        Check.eventually("two queues to change hands", () -> {
            inFlight.addAll(stage.fill("in-flight", 1));
            Thread.sleep(100);
            return shares(stage, List.of(first, second)).equals(HALVES);
        });
        group.await(inFlight);
        group.expect(stage.fill("shared", 25), queue -> queue < 2 ? "first" : "second");
        group.checkOrder();
    }

    static void locks(Stage stage) throws Exception {
        Locker holder = new Locker(stage, stage.group);
        Locker rival = new Locker(stage, stage.group);
        int released = 0;
        int abandoned = 1;
        int renewed = 2;
        Check.that("a free queue to be locked", holder.lock(renewed));
        long lockedAt = System.currentTimeMillis();
        Check.that("a second queue to be locked", holder.lock(abandoned));
        Check.that("a third queue to be locked", holder.lock(released));

        Check.that("a held queue to be refused", !rival.lock(released));
        Check.that("another group to have locks of its own", new Locker(stage, stage.group + "-2").lock(released));
        rival.unlock(released);
        Check.that("an unlock by another client to do nothing", !rival.lock(released));
        holder.unlock(released);
        Check.that("an unlocked queue to be free", rival.lock(released));
        Check.that("its former holder to be refused", !holder.lock(released));

        Check.eventually("a lock that is not renewed to expire", () -> {
            Thread.sleep(500);
            // Renewals end well before the expiry, so that none can pass for a fresh lock.
            if (System.currentTimeMillis() < lockedAt + LOCK_MILLIS / 2) {
                Check.that("a renewal", holder.lock(renewed));
            }
            return rival.lock(abandoned);
        });
        Check.that("a lock to last its full time", System.currentTimeMillis() >= lockedAt + LOCK_MILLIS);
        Check.that("a renewed lock to last longer", !rival.lock(renewed));
    }

    static void failover(Stage stage) throws Exception {
        stage.followRoutes();
        Ordering group = new Ordering(stage);
        List<Inbox> members = List.of(group.join("first"), group.join("second"));
        Check.eventually("the queues to be shared", () -> shares(stage, members).equals(HALVES));
        List<String> sent = stage.fill("before", 5);
        group.await(sent);
        Locker holder = new Locker(stage, stage.group + "-locks");
        Locker rival = new Locker(stage, stage.group + "-locks");
        Check.that("a free queue to be locked", holder.lock(0));

        stage.producer().setSendMsgTimeout(3_000);
        stage.cue("kill-leader", () -> sent.addAll(Check.onceRouted("sends", () -> stage.fill("during", 1))));
        Check.that("the new leader to grant a lock", rival.lock(1));
        Check.that("a lock of the old leader's to hold", !rival.lock(0));
        Check.that("its holder to renew it", holder.lock(0));

        sent.addAll(Check.onceRouted("sends to the new leader", () -> stage.fill("after", 5)));
        group.await(sent);
        group.checkOrder();
    }

    private Inbox join(String member) throws MQClientException {
        Inbox inbox = stage.pushConsumer("*");
        inbox.consumer.registerMessageListener((MessageListenerOrderly) (batch, context) -> {
            int queue = context.getMessageQueue().getQueueId();
            if (listeners.incrementAndGet(queue) > 1) {
                overlapped = true;
            }
            turns.add(new Turn(member, queue, batch.get(0).getQueueOffset(), Stage.placed(batch).get(0)));
            // Long enough for a backlog to build up, and for two owners to meet.
            LockSupport.parkNanos(10_000_000);
            listeners.decrementAndGet(queue);
            return ConsumeOrderlyStatus.SUCCESS;
        });
        inbox.consumer.start();
        return inbox;
    }

    private static List<List<Integer>> shares(Stage stage, List<Inbox> members) {
        return members.stream().map(member -> member.queues(stage.topic)).toList();
    }

    private void await(List<String> sent) throws Exception {
        Check.eventually(sent.size() + " orderly deliveries",
            () -> turns.stream().map(Turn::placed).collect(Collectors.toSet()).containsAll(sent));
    }

    /** Each of these messages comes once, to its queue's owner. */
    private void expect(List<String> sent, Function<Integer, String> owner) throws Exception {
        await(sent);
        List<Turn> theirs = turns.stream().filter(turn -> sent.contains(turn.placed())).toList();
        Check.sameItems("deliveries", sent, theirs.stream().map(Turn::placed).toList());
        for (Turn turn : theirs) {
            Check.equal("the consumer of " + turn.placed(), owner.apply(turn.queue()), turn.member());
        }
    }

    /** A queue goes forward one by one. Only a new owner may go back, to the last committed offset. */
    private void checkOrder() {
        Check.that("no queue to have two listeners at once", !overlapped);
        Map<Integer, Turn> latest = new HashMap<>();
        for (Turn turn : turns) {
            Turn previous = latest.put(turn.queue(), turn);
            long next = previous == null ? 0 : previous.offset() + 1;
            boolean newOwner = previous != null && !previous.member().equals(turn.member());
            Check.that(turn + " not to follow " + previous, newOwner ? turn.offset() <= next : turn.offset() == next);
        }
    }
}
