import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** A driver's side of the conversation that driving/driver.py describes. */
final class Wire {
    interface Operations {
        void run(Form call, Form reply) throws Exception;
    }

    private Wire() {}

    static void say(Form fields) {
        System.out.println("@" + fields);
    }

    static void serve(Operations operations) {
        ExecutorService pool = Executors.newCachedThreadPool();
        new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines()
            .forEach(line -> pool.execute(() -> say(reply(operations, Form.parse(line)))));
        // The clients' threads would keep the JVM alive.
        Runtime.getRuntime().halt(0);
    }

    private static Form reply(Operations operations, Form call) {
        Form reply = new Form().add("call", call.get("call"));
        try {
            operations.run(call, reply);
        } catch (Exception error) {
            error.printStackTrace();
            for (Throwable cause = error; cause != null; cause = cause.getCause()) {
                reply.add("error", cause);
            }
        }
        return reply;
    }
}
