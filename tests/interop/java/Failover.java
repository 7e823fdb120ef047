import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.remoting.exception.RemotingException;

/**
 * The leader is killed while a producer and a push consumer run. A failed send may or may not be
 * stored, and a message may come twice; one that was acknowledged must stay where it was put.
 */
final class Failover {
    private static final int SENDERS = 8;
    private static final int SENDS_PER_PHASE = 1_000;

    private final Stage stage;
    private final DefaultMQProducer producer;
    private final AtomicInteger sequence = new AtomicInteger();
    private final Set<String> attempted = ConcurrentHashMap.newKeySet();
    private final Set<String> acknowledged = ConcurrentHashMap.newKeySet();
    private volatile boolean stopping;

    private Failover(Stage stage) throws MQClientException {
        this.stage = stage;
        this.producer = stage.producer();
        producer.setSendMsgTimeout(3_000);
    }

    static void run(Stage stage) throws Exception {
        stage.settings = client -> client.setPollNameServerInterval(200);
        stage.ask("prepare-failover");
        new Failover(stage).killUnderLoad();
    }

    private void killUnderLoad() throws Exception {
        Inbox inbox = stage.pushConsumer("*").start();
        ExecutorService pool = Executors.newFixedThreadPool(SENDERS);
        List<Future<Void>> senders = new ArrayList<>();
        for (int i = 0; i < SENDERS; i++) {
            senders.add(pool.submit(this::sendUntilStopped));
        }
        awaitMoreSends("before the kill");
        Check.eventually("a delivery before the kill", () -> !inbox.received().isEmpty());
        stage.ask("kill-leader");
        awaitMoreSends("after the kill");
        stopping = true;
        for (Future<Void> sender : senders) {
            sender.get();
        }
        awaitDelivery(inbox);

        stage.ask("rejoin " + Stage.QUEUES);
        acknowledged.addAll(stage.fill("rejoined", 5));
        awaitDelivery(inbox);

        // The consumer may have had a message from the old leader that the new one lacks.
        Set<String> stored = new HashSet<>(Stage.placed(stage.read(stage.queues(), acknowledged.size())));
        Check.equal("acknowledged but not stored", Set.of(), without(acknowledged, stored));
        Check.equal("delivered but not stored", Set.of(), without(Set.copyOf(inbox.received()), stored));
        for (String message : without(stored, acknowledged)) {
            Check.that(message + " to have been sent", attempted.contains(message.split(":", 2)[1]));
        }
    }

    private Void sendUntilStopped() throws InterruptedException {
        while (!stopping) {
            String body = "load-" + sequence.getAndIncrement();
            attempted.add(body);
            try {
                SendResult result = producer.send(stage.message(body));
                if (result.getSendStatus() == SendStatus.SEND_OK) {
                    acknowledged.add(Stage.placed(result, body));
                }
            } catch (MQClientException | MQBrokerException | RemotingException noLeader) {
                Thread.sleep(50);
            }
        }
        return null;
    }

    private void awaitMoreSends(String when) throws Exception {
        int goal = acknowledged.size() + SENDS_PER_PHASE;
        Check.eventually(SENDS_PER_PHASE + " acknowledgements " + when, () -> acknowledged.size() >= goal);
    }

    private void awaitDelivery(Inbox inbox) throws Exception {
        Check.eventually("delivery of all " + acknowledged.size() + " acknowledged messages",
            () -> new HashSet<>(inbox.received()).containsAll(acknowledged));
    }

    private static Set<String> without(Set<String> all, Set<String> removed) {
        Set<String> rest = new HashSet<>(all);
        rest.removeAll(removed);
        return rest;
    }
}
