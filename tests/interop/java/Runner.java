import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;

/** A program's side of the conversation that harness/client.py describes. */
final class Runner {
    interface Program {
        void run() throws Exception;
    }

    private static final BufferedReader ANSWERS = new BufferedReader(new InputStreamReader(System.in, UTF_8));

    private Runner() {}

    static synchronized String ask(String request) throws IOException {
        System.out.println("@" + request.replaceAll("\\s+", " "));
        return ANSWERS.readLine();
    }

    static void runAndExit(Program program) {
        int status = 0;
        try {
            program.run();
        } catch (Throwable failure) {
            System.out.println("FAILED: " + failure);
            failure.printStackTrace();
            status = 1;
        }
        // The clients' threads would keep the JVM alive.
        System.exit(status);
    }
}
