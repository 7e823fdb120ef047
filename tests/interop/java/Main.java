import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/**
 * Runs scenarios side by side: {@code Main NAMESRV TOPIC_PREFIX SCENARIO...}.
 * Without arguments, lists each with its act. harness/acts.py describes the acts.
 */
final class Main {
    private interface Script {
        void run(Stage stage) throws Exception;
    }

    private record Scenario(String act, String name, Script script) {}

    private static final String BASICS = "basics";
    private static final String SOLO = "solo";
    private static final String STANDBY = "standby";
    private static final String KINDS = "kinds";
    private static final String RESTRICTED = "restricted";
    private static final String ACCESS = "access";
    private static final String MQADMIN = "mqadmin";
    private static final String FAILOVER = "failover";

    /** No fewer than the failover act has, since those wait for each other. */
    private static final int AT_ONCE = 6;

    private Main() {}

    private static List<Scenario> scenarios() {
        List<Scenario> all = new ArrayList<>(List.of(
            new Scenario(BASICS, "sync-send", Sending::sync),
            new Scenario(BASICS, "async-send", Sending::async),
            new Scenario(BASICS, "oneway-send", Sending::oneway),
            new Scenario(BASICS, "batch-send", Sending::batch),
            new Scenario(BASICS, "content", Sending::content),
            new Scenario(BASICS, "vip-channel", Sending::vipChannel),
            new Scenario(BASICS, "auto-topic", Topics::autoCreated),
            new Scenario(BASICS, "create-topic", Topics::created),
            new Scenario(BASICS, "offset-queries", Topics::offsetQueries),
            new Scenario(BASICS, "push", Consuming::push),
            new Scenario(BASICS, "pull", Consuming::pull),
            new Scenario(BASICS, "lite-pull", Consuming::litePull),
            new Scenario(BASICS, "tag-filter", Consuming::tagFilter),
            new Scenario(BASICS, "long-polling", Consuming::longPolling),
            new Scenario(BASICS, "resume", Groups::resume),
            new Scenario(BASICS, "broadcast", Groups::broadcast),
            new Scenario(SOLO, "binary-headers", Sending::binaryHeaders),
            new Scenario(SOLO, "rebalance", Groups::rebalance),
            new Scenario(SOLO, "failover", Failover::run),
            new Scenario(SOLO, "planned-stop", Unnoticed::plannedStop),
            new Scenario(STANDBY, "standby-routes", Unnoticed::standbyRoutes),
            // Those that wait longest start first.
            new Scenario(KINDS, "queue-locks", Ordering::locks),
            new Scenario(KINDS, "orderly", Ordering::handOver),
            new Scenario(KINDS, "check-limit", Transactions::checkLimit),
            new Scenario(KINDS, "reset-online", Resets::online),
            new Scenario(KINDS, "reset-offline", Resets::offline),
            new Scenario(KINDS, "reset-late-commit", Resets::lateCommit),
            new Scenario(KINDS, "retry", Retries::backOff),
            new Scenario(KINDS, "retry-group-limit", Retries::groupLimit),
            new Scenario(KINDS, "retry-orderly", Retries::orderly),
            new Scenario(KINDS, "delay-levels", Delays::levels),
            new Scenario(KINDS, "timers", Delays::timers),
            new Scenario(KINDS, "transactions", Transactions::decisions),
            new Scenario(KINDS, "check-back", Transactions::checkBack),
            new Scenario(KINDS, "second-decision", Transactions::secondDecision),
            new Scenario(KINDS, "request-reply", Replies::roundTrip),
            new Scenario(KINDS, "reply-across-nodes", Replies::acrossNodes),
            new Scenario(KINDS, "sql-grammar", Filters::grammar),
            new Scenario(KINDS, "sql-consumer", Filters::pushConsumer),
            new Scenario(KINDS, "bad-filters", Filters::refusals),
            new Scenario(KINDS, "lookups", Lookups::run),
            new Scenario(KINDS, "light-queues", LightQueues::run),
            new Scenario(KINDS, "trace", Traces::run),
            new Scenario(KINDS, "permissions", Access::permissions),
            new Scenario(KINDS, "message-types", Access::messageTypes),
            new Scenario(KINDS, "namespaces", Access::namespaces),
            new Scenario(RESTRICTED, "no-transactions", Transactions::rejected),
            new Scenario(RESTRICTED, "no-sql", Filters::switchedOff),
            new Scenario("tls", "mutual-tls", Tls::run),
            new Scenario(ACCESS, "accounts", Signatures::accounts),
            new Scenario(ACCESS, "mqadmin-access", AdminUsers::run),
            new Scenario(MQADMIN, "mqadmin", AdminTour::run),
            new Scenario(FAILOVER, "failover-order", Ordering::failover),
            new Scenario(FAILOVER, "failover-delays", Delays::failover),
            new Scenario(FAILOVER, "failover-transactions", Transactions::failover),
            new Scenario(FAILOVER, "failover-lookups", Lookups::failover),
            new Scenario(FAILOVER, "failover-reset", Resets::failover)));
        if (Recall.isInClient()) {
            int firstKind = all.stream().map(Scenario::act).toList().indexOf(KINDS);
            all.add(firstKind, new Scenario(KINDS, "recall", Recall::run));
            all.add(new Scenario(RESTRICTED, "no-recall", Recall::switchedOff));
        }
        if (Popping.isInClient()) {
            all.add(0, new Scenario(BASICS, "pop", Popping::run));
        }
        if (Signatures.usersAreInClient()) {
            all.add(new Scenario(ACCESS, "users", Signatures::users));
        }
        return all;
    }

    public static void main(String[] args) {
        if (args.length == 0) {
            scenarios().forEach(scenario -> System.out.println(scenario.act() + " " + scenario.name()));
            return;
        }
        List<String> names = List.of(args).subList(2, args.length);
        List<Scenario> chosen = scenarios().stream().filter(scenario -> names.contains(scenario.name())).toList();
        Runner.runAndExit(() -> {
            if (!List.of(SOLO, STANDBY, ACCESS, MQADMIN).contains(chosen.get(0).act())) {
                prepareForCompany(stage(chosen.get(0), args));
            }
            ExecutorService pool = Executors.newFixedThreadPool(AT_ONCE);
            List<Future<Void>> performances =
                chosen.stream().map(scenario -> pool.submit(() -> perform(scenario, args))).toList();
            for (Future<Void> performance : performances) {
                performance.get();
            }
        });
    }

    private static void prepareForCompany(Stage stage) throws Exception {
        // These can be set only for a whole JVM. The defaults are 20 s and 3 s.
        System.setProperty("rocketmq.client.rebalance.waitInterval", "1000");
        System.setProperty("com.rocketmq.remoting.client.connect.timeout", "15000");
        // Loading the client's classes must not count against the time-outs of several first requests.
        Check.onceRouted("a first request", () -> stage.read(stage.queue(0)));
        stage.stopClients();
    }

    private static Stage stage(Scenario scenario, String[] args) throws IOException {
        return new Stage(args[0], scenario.name(), args[1] + "-" + scenario.name());
    }

    private static Void perform(Scenario scenario, String[] args) throws IOException {
        Stage stage = stage(scenario, args);
        try {
            scenario.script().run(stage);
            stage.ask("passed");
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            stage.ask("failed " + failure);
        }
        if (List.of(BASICS, KINDS).contains(scenario.act())) {
            stage.stopClients();
        }
        return null;
    }
}
