import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.reflect.Proxy;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.apache.rocketmq.tools.monitor.MonitorConfig;
import org.apache.rocketmq.tools.monitor.MonitorListener;
import org.apache.rocketmq.tools.monitor.MonitorService;
import org.apache.rocketmq.tools.monitor.UndoneMsgs;

/**
 * The part of {@link AdminTour} that needs messages and running clients. Each queue gets a message
 * that the group filters out, one that it consumes, and later one that it leaves waiting.
 */
@SuppressWarnings("deprecation") // 4.9 has no other way to make a push consumer commit.
final class AdminMessages {
    private final Stage stage;
    private final Mqadmin mqadmin;
    private final DefaultMQAdminExt api;
    private final String topic;
    private final String group;
    private final String leader;
    private final List<SendResult> kept = new ArrayList<>();

    AdminMessages(Stage stage, Mqadmin mqadmin, DefaultMQAdminExt api) throws Exception {
        this.stage = stage;
        this.mqadmin = mqadmin;
        this.api = api;
        topic = stage.topic;
        group = stage.group;
        leader = stage.query("leader-address");
    }

    void run() throws Exception {
        stage.ask("put-group " + group);
        stage.ask("await-route RMQ_SYS_TRACE_TOPIC");
        DefaultMQProducer producer = stage.start(new DefaultMQProducer(topic + "-traced", true, null));
        for (int queue = 0; queue < Stage.QUEUES; queue++) {
            producer.send(tagged("skipped", queue), stage.queue(queue));
            kept.add(producer.send(tagged("kept", queue), stage.queue(queue)));
        }
        Inbox inbox = stage.pushConsumer("kept || other").start();
        Check.eventually("the consumer to be done", () -> inbox.isDoneUpTo(stage.queues(), 2));
        inbox.consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
        stage.ask("await-committed " + group + " 2");
        stage.ask("await-route %RETRY%" + group);

        printing();
        queries(inbox);
        consumers(inbox);
        producers(producer);
        monitoring();
        inbox.consumer.shutdown();
        Check.eventually("the group to be offline",
            () -> mqadmin.attempt("consumerConnection -g " + group).text().contains("CODE: 206"));
        progress();
        offsets();
        trace(producer);
    }

    private Message tagged(String tag, int queue) {
        return new Message(topic, tag, tag + "-key-" + queue, (tag + "-" + queue).getBytes(UTF_8));
    }

    private void printing() throws Exception {
        mqadmin.run("topicStatus -t " + topic).prints(4, "^broker-a [0-3] 0 2 20\\d\\d-");
        mqadmin.run("printMsg -s kept -t " + topic).prints(4, "BODY: kept-").prints(0, "BODY: skipped");
        mqadmin.run("printMsgByQueue -a broker-a -i 2 -p true -d true -t " + topic)
            .prints("BODY: skipped-2$", "BODY: kept-2$").prints(2, "BODY");
        mqadmin.run("consumeMessage -b broker-a -i 3 -o 1 -t " + topic).prints("BODY: kept-3$").prints(1, "BODY");
        long position = Long.parseLong(kept.get(1).getOffsetMsgId().substring(16), 16);
        mqadmin.run("queryCq -q 1 -i 1 -t " + topic)
            .prints("max: 2, min: 0", "physicOffset=" + position + ",", "tagsCode=" + "kept".hashCode() + ",");
    }

    private void queries(Inbox inbox) throws Exception {
        SendResult sent = kept.get(2);
        mqadmin.run("queryMsgByKey -k kept-key-2 -t " + topic).prints("^" + sent.getMsgId() + " 2 1\\b");
        // 5.x takes the id that clients show, and 4.9 the offset id.
        String byId = "queryMsgById -i " + (Mqadmin.isRelease5() ? sent.getMsgId() + " -t " + topic : sent.getOffsetMsgId());
        checkShown(mqadmin.run(byId), "kept-2", "CONSUMED");
        checkShown(mqadmin.run("queryMsgByUniqueKey -i " + sent.getMsgId() + " -t " + topic), "kept-2", "CONSUMED");
        checkShown(mqadmin.run("queryMsgByOffset -b broker-a -i 1 -o 0 -t " + topic), "skipped-1", "CONSUMED_BUT_FILTERED");

        String toConsumer = " -g " + group + " -d " + inbox.consumer.buildMQClientId();
        mqadmin.run(byId + toConsumer).prints("CR_SUCCESS");
        Check.equal("deliveries of a message consumed directly", 2, inbox.await("kept-2", 2).size());
    }

    private void checkShown(Mqadmin.Output shown, String body, String track) throws Exception {
        Path file = Path.of(shown.find("^Message Body Path: (\\S+)"));
        Check.equal("the saved body", body, Files.readString(file));
        Files.delete(file);
        // mqadmin compares offsets only for a message that came in through the present leader.
        boolean compared = shown.find("^Store Host: (\\S+)").equals(stage.query("leader-address"));
        shown.prints("consumerGroup=" + group + ", trackType=" + (compared ? track : "NOT_CONSUME_YET") + ",");
    }

    private void consumers(Inbox inbox) throws Exception {
        String id = inbox.consumer.buildMQClientId();
        String version = Mqadmin.isRelease5() ? "V5_5_0" : "V4_9_8";
        mqadmin.run("consumerConnection -g " + group)
            .prints(1, id + " 127.0.0.1:\\d+ JAVA " + version)
            .prints(topic + " kept \\|\\| other", "CONSUME_PASSIVELY", "CLUSTERING", "CONSUME_FROM_FIRST_OFFSET");
        mqadmin.run("consumerStatus -g " + group).prints(id, "Rebalance OK");
        mqadmin.run("consumerStatus -s -g " + group + " -i " + id).prints("#Consumer Offset#", "#Consumer jstack#");
        mqadmin.run("consumerProgress").prints("^" + group + " 1 " + version + " PUSH CLUSTERING \\d+ 0$");
        mqadmin.run("topicList -c").prints("^" + Mqadmin.CLUSTER + " " + topic + " " + group);
    }

    private void producers(DefaultMQProducer producer) throws Exception {
        String name = producer.getProducerGroup();
        String id = producer.buildMQClientId();
        Check.onceRouted("the producer's heartbeat", () -> api.examineProducerConnectionInfo(name, topic));
        mqadmin.run("producerConnection -g " + name + " -t " + topic).prints(1, id + " 127.0.0.1:\\d+ JAVA V");
        mqadmin.run("producer -b " + leader).prints(1, "\\(" + name + "\\) instance : clientId=" + id);
    }

    private void progress() throws Exception {
        mqadmin.run("sendMessage -p waiting -b broker-a -i 0 -t " + topic).prints("^broker-a 0 SEND_OK");
        for (int queue = 1; queue < Stage.QUEUES; queue++) {
            stage.send(stage.message("waiting"), queue);
        }
        mqadmin.run("consumerProgress -g " + group)
            .prints(4, "^" + topic + " broker-a [0-3] 3 2 1 ").prints("Diff Total: 4$");
        mqadmin.run("brokerConsumeStats -b " + leader).prints(4, "^" + topic + " " + group + " broker-a [0-3] 3 2 1 ");
        mqadmin.run("statsAll -t " + topic).prints("^" + topic + " " + group + " 4 \\S+ \\S+ 12 4$");
    }

    private void offsets() throws Exception {
        String copy = group + "-copy";
        stage.ask("put-group " + copy);
        mqadmin.run("cloneGroupOffset -s " + group + " -d " + copy + " -t " + topic).prints("success");
        stage.ask("await-committed " + copy + " 2");

        String own = " -g " + group + " -t " + topic;
        mqadmin.run("skipAccumulatedMessage" + own).prints(4, "^broker-a [0-3] 3\\s*$");
        stage.ask("await-committed " + group + " 3");
        api.cloneGroupOffset(group, copy, topic, true);
        stage.ask("await-committed " + copy + " 3");
        mqadmin.run("resetOffsetByTime -s 2020-01-01#00:00:00:000" + own).prints(4, "^broker-a [0-3] 0\\s*$");
        stage.ask("await-committed " + group + " 0");
        if (Mqadmin.isRelease5()) {
            mqadmin.run("resetOffsetByTime -s 0 -q 2 -o 1 -b " + leader + own).prints("offset to 1");
            var progress = api.examineConsumeStats(group, topic).getOffsetTable();
            Check.equal("the offsets", List.of(0L, 0L, 1L, 0L),
                stage.queues().stream().map(queue -> progress.get(queue).getConsumerOffset()).toList());
        }
    }

    /** {@code startMonitoring} only starts this service, whose first round is 20 s later and goes to a log. */
    private void monitoring() throws Exception {
        List<String> reports = new ArrayList<>();
        MonitorListener listener = (MonitorListener) Proxy.newProxyInstance(
            getClass().getClassLoader(), new Class<?>[] {MonitorListener.class}, (proxy, method, arguments) -> {
                if (arguments != null && arguments[0] instanceof UndoneMsgs report && report.getTopic().equals(topic)) {
                    reports.add(report.getConsumerGroup() + " has left " + report.getUndoneMsgsTotal());
                }
                return null;
            });
        MonitorService monitor = new MonitorService(new MonitorConfig(), listener, null);
        monitor.start();
        monitor.doMonitorWork();
        monitor.shutdown();
        Check.equal("the reports on the topic", List.of(group + " has left 0"), reports);
        mqadmin.worked.add("startMonitoring");
    }

    private void trace(DefaultMQProducer producer) throws Exception {
        String id = kept.get(0).getMsgId();
        Check.onceRouted("a trace", () -> producer.queryMessage("RMQ_SYS_TRACE_TOPIC", id, 1, 0, Long.MAX_VALUE));
        mqadmin.run("queryMsgTraceById -i " + id).prints("^Pub " + producer.getProducerGroup() + " .* success");
    }
}
