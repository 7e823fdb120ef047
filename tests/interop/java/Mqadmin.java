import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.commons.cli.CommandLine;
import org.apache.commons.cli.Options;
import org.apache.commons.cli.PosixParser;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.srvutil.ServerUtil;
import org.apache.rocketmq.tools.command.MQAdminStartup;
import org.apache.rocketmq.tools.command.SubCommand;

/**
 * Runs the released mqadmin's commands in this JVM, one at a time.
 * mqadmin exits with 0 whatever happens, so only what a command prints tells how it went.
 */
@SuppressWarnings("deprecation") // 4.9's commons-cli has no newer parser.
final class Mqadmin {
    /** All that a command wrote to either stream, with the exception that ended it. */
    record Output(String line, String text) {
        /** Returns the pattern's first group, if it has one. A space stands for any run of white space. */
        String find(String pattern) {
            Matcher match = matcher(pattern);
            Check.that("`" + line + "` to print /" + pattern + "/, not: " + text, match.find());
            return match.groupCount() > 0 ? match.group(1) : match.group();
        }

        Output prints(String... patterns) {
            Arrays.stream(patterns).forEach(this::find);
            return this;
        }

        Output prints(long times, String pattern) {
            Check.equal("matches of /" + pattern + "/ from `" + line + "` in: " + text,
                times, matcher(pattern).results().count());
            return this;
        }

        private Matcher matcher(String pattern) {
            return Pattern.compile(pattern.replace(" ", "\\s+"), Pattern.MULTILINE).matcher(text);
        }
    }

    static final String CLUSTER = "DefaultCluster";

    private static final Map<String, SubCommand> COMMANDS = releasedCommands();
    private static final String STACK_FRAME = "^\tat ";

    /** The commands that have run without an error. */
    final Set<String> worked = new TreeSet<>();

    private final String namesrv;
    private final RPCHook hook;

    Mqadmin(Stage stage, RPCHook hook) {
        this.namesrv = stage.namesrv;
        this.hook = hook;
        // As mqadmin's main method does for -n.
        System.setProperty("rocketmq.namesrv.addr", namesrv);
    }

    static Set<String> commands() {
        return COMMANDS.keySet();
    }

    static boolean isRelease5() {
        return COMMANDS.containsKey("updateTopicList");
    }

    /** The words of {@code line} are separated by spaces. */
    Output run(String line) throws Exception {
        Output output = attempt(line).prints(0, STACK_FRAME);
        worked.add(line.split(" ")[0]);
        return output;
    }

    /** For a command that repeats itself for ever: stops it once it has printed {@code pattern}. */
    void runUntil(String line, String pattern) throws Exception {
        capture(line, soFar -> soFar.matcher(pattern).find()).prints(pattern);
        worked.add(line.split(" ")[0]);
    }

    Output attempt(String line) throws Exception {
        return capture(line, soFar -> false);
    }

    private Output capture(String line, Predicate<Output> isEnough) throws Exception {
        ByteArrayOutputStream printed = new ByteArrayOutputStream();
        Thread command = new Thread(new ThreadGroup(line), () -> execute(line));
        ThreadGroup itsThreads = command.getThreadGroup();
        // Runner's requests go to standard output, and take this lock.
        synchronized (Runner.class) {
            PrintStream out = System.out;
            PrintStream err = System.err;
            try (PrintStream both = new PrintStream(printed, true, UTF_8)) {
                System.setOut(both);
                System.setErr(both);
                command.start();
                Check.eventually("`" + line + "` to end", () -> {
                    if (isEnough.test(new Output(line, printed.toString(UTF_8)))) {
                        command.interrupt();
                    }
                    hurryShutdown(command, itsThreads);
                    return !command.isAlive();
                });
            } finally {
                System.setOut(out);
                System.setErr(err);
            }
        }
        String text = printed.toString(UTF_8);
        System.err.println("$ mqadmin " + line + "\n" + text);
        return new Output(line, text);
    }

    /** A 5.x client that shuts down often waits 3 s for this thread to look up from an empty queue. */
    private static void hurryShutdown(Thread command, ThreadGroup itsThreads) {
        if (Arrays.stream(command.getStackTrace()).anyMatch(frame -> frame.getMethodName().equals("shutdown"))) {
            Thread[] threads = new Thread[itsThreads.activeCount()];
            Arrays.stream(threads, 0, itsThreads.enumerate(threads))
                .filter(thread -> thread.getName().equals("NettyEventExecutor")).forEach(Thread::interrupt);
        }
    }

    private void execute(String line) {
        List<String> words = new ArrayList<>(List.of((line + " -n " + namesrv).split(" ")));
        try {
            // Some commands keep their client, so none is used twice.
            SubCommand command = COMMANDS.get(words.remove(0)).getClass().getConstructor().newInstance();
            Options options = command.buildCommandlineOptions(ServerUtil.buildCommandlineOptions(new Options()));
            CommandLine parsed = new PosixParser().parse(options, words.toArray(String[]::new));
            command.execute(parsed, options, hook);
        } catch (Exception failure) {
            failure.printStackTrace();
        }
    }

    /** The releases give their list different names, and no method that returns it. */
    private static Map<String, SubCommand> releasedCommands() {
        MQAdminStartup.initCommand();
        Field list = Arrays.stream(MQAdminStartup.class.getDeclaredFields())
            .filter(field -> field.getType() == List.class).findFirst().orElseThrow();
        list.setAccessible(true);
        Map<String, SubCommand> commands = new TreeMap<>();
        try {
            for (Object each : (List<?>) list.get(null)) {
                commands.put(((SubCommand) each).commandName(), (SubCommand) each);
            }
        } catch (IllegalAccessException impossible) {
            throw new AssertionError(impossible);
        }
        return commands;
    }
}
