import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** SQL92 filters, which only the broker evaluates. */
@SuppressWarnings("deprecation") // The pull consumer is deprecated, yet widely used.
final class Filters {
    private static final int SYSTEM_ERROR = 1;
    private static final int PARSE_FAILED = 23;
    private static final int REGISTER_FILTER_CLASS = 302;

    /** A message's body, then its properties. */
    private static final List<String> MESSAGES = List.of(
        "a n=1 s=apple f=1.5 b=true TAGS=red",
        "b n=5 s=banana f=-2.25 b=false TAGS=green",
        "c n=10 s=it's f=1e3 b=TRUE",
        "d n=many s=Apple b=yes TAGS=red",
        "e n=-3 s=5 big=9007199254740993",
        "f other=蓝");

    /** An expression, then the bodies that Apache RocketMQ selects with it. */
    private static final String GRAMMAR = """
        n = 5 -> b
        n <> 5 -> a c e
        n > 1 -> b c
        n >= 1 -> a b c
        n < 1 -> e
        n <= 1 -> a e
        5 < n -> c
        n = -3 -> e
        n = 5.0 -> b
        n = '5' -> b
        s = 5 -> e
        big = 9007199254740993 -> e
        big > 9007199254740992L -> e
        f > 1.25 -> a c
        f < -2.0 -> b
        f = 1.0E3 -> c
        f > 1 ->
        n BETWEEN 1 AND 5 -> a b
        n NOT BETWEEN 1 AND 5 -> c e
        s = 'apple' -> a
        s <> 'apple' -> b c d e
        s = 'it''s' -> c
        other = '蓝' -> f
        s IN ('apple', 'banana') -> a b
        s NOT IN ('apple', 'banana') -> c d e
        TAGS = 'red' -> a d
        TAGS IS NOT NULL AND TAGS IN ('green') -> b
        b = TRUE -> a c
        b = FALSE -> b d
        b ->
        TRUE -> a b c d e f
        FALSE ->
        n IS NULL -> f
        n IS NOT NULL -> a b c d e
        missing = 1 ->
        missing <> 1 ->
        NOT (missing = 1) ->
        NOT (missing > 1) ->
        NOT (n > 1) -> a e
        missing NOT IN ('x') ->
        missing NOT BETWEEN 1 AND 2 ->
        missing > 1 OR s = 'apple' -> a
        NOT (missing > 1 OR s = 'apple') ->
        NOT (missing > 1 AND s = 'apple') -> b c d e
        n > 1 OR s = 'Apple' -> b c
        s = 'Apple' OR n > 1 -> b c d
        s = 'apple' OR s = 'banana' AND n = 5 -> a b
        (s = 'apple' OR s = 'banana') AND n = 5 -> b
        n between 1 and 5 and s is not null -> a b
        N = 5 ->
        n = s -> f
        n = 5 /* five */ -> b
        """;

    private static final String GRAMMAR_OF_5X = """
        s CONTAINS 'an' -> b
        s NOT CONTAINS 'pp' -> b c e
        s STARTSWITH 'app' -> a
        s NOT STARTSWITH 'app' -> b c d e
        s ENDSWITH 'ple' -> a d
        s NOT ENDSWITH 'ple' -> b c e
        NOT (missing CONTAINS 'x') -> a b c d e f
        """;

    private static final List<String> UNPARSABLE = List.of(
        "n >", "n == 5", "n != 5", "(n = 5", "s = 'open", "s > 'apple'", "n IN (1, 2)", "s IN ()",
        "n BETWEEN 5 AND 1", "n = NULL", "n = 5 AND", "5", "b > TRUE");

    /** Apache RocketMQ ignores whatever follows a complete expression. */
    private static final List<String> WITH_LEFTOVERS = List.of("s LIKE 'a%'", "n = 1 + 1", "n = 0x10", "n = 5)");

    private Filters() {}

    static void grammar(Stage stage) throws Exception {
        fill(stage);
        String cases = GRAMMAR + (stage.server == Stage.Server.APACHE_4 ? "" : GRAMMAR_OF_5X);
        List<String> wrong = new ArrayList<>();
        for (String line : cases.lines().toList()) {
            String expression = line.substring(0, line.indexOf(" ->"));
            String outcome;
            try {
                outcome = String.join(" ", select(stage, expression));
            } catch (MQBrokerException refusal) {
                outcome = "code " + refusal.getResponseCode();
            }
            String actual = (expression + " -> " + outcome).strip();
            if (!actual.equals(line)) {
                wrong.add(actual);
            }
        }
        Check.equal("wrong selections", List.of(), wrong);
    }

    /** A push consumer's filter comes with its heartbeat, and must also hold for a pull that is waiting. */
    static void pushConsumer(Stage stage) throws Exception {
        Inbox inbox = stage.pushConsumer("*");
        inbox.consumer.subscribe(stage.topic, MessageSelector.bySql("n BETWEEN 1 AND 5"));
        List<String> wanted = new ArrayList<>();
        for (String round : List.of("backlog", "live")) {
            // The last one matches, so the others have been passed over by the time that it arrives.
            for (int n : List.of(0, 1, 6, 5)) {
                String placed = Stage.placed(stage.send(message(stage, round + " n=" + n), 0), round);
                if (n == 1 || n == 5) {
                    wanted.add(placed);
                }
            }
            if (round.equals("backlog")) {
                inbox.start();
            }
            inbox.expect(wanted);
        }
    }

    static void refusals(Stage stage) throws Exception {
        Inbox inbox = stage.pushConsumer("*").start();
        Check.eventually("a route, without which nothing is checked", () -> !inbox.queues(stage.topic).isEmpty());
        DefaultMQPushConsumer consumer = inbox.consumer;
        List<String> accepted = new ArrayList<>();
        for (String expression : Stream.concat(UNPARSABLE.stream(), WITH_LEFTOVERS.stream()).toList()) {
            consumer.subscribe(stage.topic, MessageSelector.bySql(expression));
            try {
                // What a consumer does as it starts.
                consumer.getDefaultMQPushConsumerImpl().getmQClientFactory().checkClientInBroker();
                accepted.add(expression);
            } catch (MQClientException refusal) {
                Check.equal("the code for " + expression, PARSE_FAILED, refusal.getResponseCode());
            }
        }
        Check.equal("bad expressions that were accepted",
            stage.server == Stage.Server.KEELMQ ? List.of() : WITH_LEFTOVERS, accepted);
        Check.refused("a consumer with a bad expression", PARSE_FAILED, () -> startConsumer(stage, "n >"));
        fill(stage);
        if (stage.server == Stage.Server.KEELMQ) {
            Check.refused("a pull with a bad expression", PARSE_FAILED, () -> select(stage, "n >"));
        } else {
            Check.equal("messages that a bad expression selects", MESSAGES.size(), select(stage, "n >").size());
        }

        // A client uploads a class only to a filter server that its route names, so this is sent by hand.
        RemotingCommand upload = RemotingCommand.createRequestCommand(REGISTER_FILTER_CLASS, null);
        RemotingCommand answer = stage.producer().getDefaultMQProducerImpl().getMqClientFactory()
            .getMQClientAPIImpl().getRemotingClient().invokeSync(stage.query("leader-address"), upload, 15_000);
        Check.equal("the code for a filter class", 3, answer.getCode());
        if (stage.server == Stage.Server.KEELMQ) {
            Check.that("the remark to point to SQL92: " + answer.getRemark(), answer.getRemark().contains("SQL"));
        }
    }

    static void switchedOff(Stage stage) throws Exception {
        Check.refused("a consumer with an SQL filter", SYSTEM_ERROR, () -> startConsumer(stage, "n = 5"));
        fill(stage);
        Check.refused("a pull with an SQL filter", SYSTEM_ERROR, () -> select(stage, "n = 5"));
    }

    private static void fill(Stage stage) throws Exception {
        for (String line : MESSAGES) {
            stage.send(message(stage, line), 0);
        }
        stage.read(List.of(stage.queue(0)), MESSAGES.size());
        // A client sends no SQL until the answer to a heartbeat has told it the broker's version.
        MQClientInstance client = stage.puller().getDefaultMQPullConsumerImpl().getRebalanceImpl().getmQClientFactory();
        Check.eventually("a heartbeat",
            () -> client.findBrokerAddressInSubscribe(Stage.BROKER, 0, true).getBrokerVersion() > 0);
    }

    private static void startConsumer(Stage stage, String expression) throws MQClientException {
        Inbox inbox = stage.pushConsumer("*");
        inbox.consumer.subscribe(stage.topic, MessageSelector.bySql(expression));
        inbox.start();
    }

    private static Message message(Stage stage, String line) {
        String[] words = line.split(" ");
        Message message = stage.message(words[0]);
        for (String property : List.of(words).subList(1, words.length)) {
            Stage.with(message, property.split("=")[0], property.split("=")[1]);
        }
        return message;
    }

    private static List<String> select(Stage stage, String expression) throws Exception {
        List<String> selected = new ArrayList<>();
        PullResult result = null;
        do {
            long offset = result == null ? 0 : result.getNextBeginOffset();
            result = stage.puller().pull(stage.queue(0), MessageSelector.bySql(expression), offset, 32);
            if (result.getPullStatus() == PullStatus.FOUND) {
                selected.addAll(Stage.bodies(result.getMsgFoundList()));
            }
        } while (result.getNextBeginOffset() < result.getMaxOffset());
        return selected;
    }
}
