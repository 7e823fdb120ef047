import java.util.Collection;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;

/** Assertions, and waits with a deadline. */
final class Check {
    /** Longer than a client's 30 s timers, so that only a real fault runs into it. */
    static final int PATIENCE_SECONDS = 75;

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

    private static List<String> sorted(Collection<String> items) {
        return items.stream().sorted().toList();
    }
}
