import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.remoting.exception.RemotingException;

/** Assertions, and waits with a deadline. */
final class Check {
    /** Longer than a client's 30 s timers, so that only a real fault runs into it. */
    static final int PATIENCE_SECONDS = 75;

    interface Action {
        void run() throws Exception;
    }

    private Check() {}

    static void that(String what, boolean holds) {
        if (!holds) {
            throw new AssertionError("expected " + what);
        }
    }

    static void equal(String what, Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError(what + ": expected " + expected + ", got " + actual);
        }
    }

    /** The same elements, each as many times, in any order. */
    static void sameItems(String what, Collection<String> expected, Collection<String> actual) {
        equal(what, sorted(expected), sorted(actual));
    }

    static void eventually(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS);
        while (!condition.call()) {
            that(what + " within " + PATIENCE_SECONDS + " s", System.nanoTime() - deadline < 0);
            Thread.sleep(20);
        }
    }

    /** The action must fail with this response code. Returns the client's account of it. */
    static String refused(String what, int code, Action action) throws Exception {
        try {
            action.run();
        } catch (MQBrokerException refusal) {
            equal("the code for " + what + " (" + refusal.getErrorMessage() + ")", code, refusal.getResponseCode());
            return refusal.getErrorMessage();
        } catch (MQClientException refusal) {
            equal("the code for " + what + " (" + refusal.getErrorMessage() + ")", code, refusal.getResponseCode());
            return refusal.getErrorMessage();
        }
        throw new AssertionError("expected " + what + " to be refused with code " + code);
    }

    /** Repeats an action until it meets no error: a client finds a new topic or leader in its own time. */
    static <T> T onceRouted(String what, Callable<T> action) throws Exception {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS);
        while (true) {
            try {
                return action.call();
            } catch (MQClientException | MQBrokerException | RemotingException | IllegalStateException error) {
                // The last of these is how a client reports a name server's time-out.
                that(what + ", not " + error, System.nanoTime() - deadline < 0);
                Thread.sleep(100);
            }
        }
    }

    private static List<String> sorted(Collection<String> items) {
        return items.stream().sorted().toList();
    }
}
