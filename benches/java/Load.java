import java.util.StringJoiner;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.function.Consumer;

/** Measures the stock producer of the remoting protocol. */
final class Load {
    private final Sender sender;

    // By queue, over the whole loop.
    private final AtomicLongArray counts;
    private final AtomicLongArray ends;

    private Load(Sender sender, int queues) {
        this.sender = sender;
        counts = new AtomicLongArray(queues);
        ends = new AtomicLongArray(queues);
    }

    public static void main(String[] args) {
        Orders.serve(Load::carryOut);
    }

    /** An order is: name server, topic, body bytes, queues, in flight, seconds of warm-up, seconds. */
    private static String carryOut(String[] order) throws Exception {
        Sender sender = new Sender(order[0], order[1], Integer.parseInt(order[2]));
        try {
            sender.producer.setSendMsgTimeout(Meter.TIMEOUT_MILLIS);
            sender.producer.start();
            Load load = new Load(sender, Integer.parseInt(order[3]));
            Meter meter = new ClosedLoop(load::send, Integer.parseInt(order[4]))
                .run(Double.parseDouble(order[5]), Double.parseDouble(order[6]));
            return meter.report("\"lengths\": " + load.leastLengths());
        } finally {
            sender.producer.shutdown();
        }
    }

    private void send(Consumer<Boolean> ended) throws Exception {
        sender.send(result -> {
            int queue = result.getMessageQueue().getQueueId();
            counts.incrementAndGet(queue);
            ends.accumulateAndGet(queue, result.getQueueOffset() + 1, Math::max);
            ended.accept(true);
        }, () -> ended.accept(false));
    }

    /** A queue must reach past its highest offset, and be long enough for every acknowledgement. */
    private String leastLengths() {
        StringJoiner lengths = new StringJoiner(",", "[", "]");
        for (int queue = 0; queue < counts.length(); queue++) {
            lengths.add(Long.toString(Math.max(counts.get(queue), ends.get(queue))));
        }
        return lengths.toString();
    }
}
