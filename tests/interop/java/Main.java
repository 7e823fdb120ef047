import java.util.List;
import java.util.Map;

/** Runs one scenario: {@code Main SCENARIO NAMESRV TOPIC}. Without arguments, lists them. */
final class Main {
    private interface Scenario {
        void run(Stage stage) throws Exception;
    }

    private static final List<Map.Entry<String, Scenario>> SCENARIOS = List.of(
        Map.entry("sync-send", Sending::sync),
        Map.entry("async-send", Sending::async),
        Map.entry("oneway-send", Sending::oneway),
        Map.entry("batch-send", Sending::batch),
        Map.entry("content", Sending::content),
        Map.entry("binary-headers", Sending::binaryHeaders),
        Map.entry("vip-channel", Sending::vipChannel),
        Map.entry("auto-topic", Topics::autoCreated),
        Map.entry("create-topic", Topics::created),
        Map.entry("offset-queries", Topics::offsetQueries),
        Map.entry("push", Consuming::push),
        Map.entry("pull", Consuming::pull),
        Map.entry("lite-pull", Consuming::litePull),
        Map.entry("tag-filter", Consuming::tagFilter),
        Map.entry("long-polling", Consuming::longPolling),
        Map.entry("resume", Groups::resume),
        Map.entry("broadcast", Groups::broadcast),
        Map.entry("rebalance", Groups::rebalance),
        Map.entry("failover", Failover::run),
        Map.entry("planned-stop", Unnoticed::plannedStop),
        Map.entry("standby-routes", Unnoticed::standbyRoutes));

    private Main() {}

    public static void main(String[] args) {
        if (args.length == 0) {
            SCENARIOS.forEach(scenario -> System.out.println(scenario.getKey()));
            return;
        }
        int status = 0;
        try {
            Scenario scenario = SCENARIOS.stream()
                .filter(entry -> entry.getKey().equals(args[0]))
                .findFirst().orElseThrow().getValue();
            Stage stage = new Stage(args[1], args[2]);
            scenario.run(stage);
            stage.ask("finished");
        } catch (Throwable failure) {
            System.out.println("FAILED: " + failure);
            failure.printStackTrace();
            status = 1;
        }
        // The clients' threads would keep the JVM alive.
        System.exit(status);
    }
}
