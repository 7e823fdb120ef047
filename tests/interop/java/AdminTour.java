import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import org.apache.rocketmq.common.constant.PermName;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/**
 * Every mqadmin command, as docs/mqadmin.md says that it goes. Effects are checked through the
 * admin API, which the dashboard and the exporter use too.
 */
final class AdminTour {
    private static final String IN_CLUSTER = " -c " + Mqadmin.CLUSTER;
    private static final int TOPIC_NOT_EXIST = 17;
    private static final int QUERY_NOT_FOUND = 22;

    private final Stage stage;
    private final Mqadmin mqadmin;
    private final DefaultMQAdminExt api;
    private final String leader;
    private final String follower;

    private AdminTour(Stage stage) throws Exception {
        this.stage = stage;
        mqadmin = new Mqadmin(stage, null);
        api = stage.configure(new DefaultMQAdminExt(15_000));
        api.start();
        leader = stage.query("leader-address");
        follower = stage.query("follower-addresses").split(",")[0];
    }

    static void run(Stage stage) throws Exception {
        AdminPage page = new AdminPage(stage);
        AdminTour tour = new AdminTour(stage);
        tour.topics();
        tour.groups();
        tour.keysAndValues();
        new AdminMessages(stage, tour.mqadmin, tour.api).run();
        tour.probes();
        tour.brokers();
        tour.exports();
        page.checkAllTried(AdminPage.REFUSED, tour.refusals(page));
        stage.awaitSolitude();
        tour.writePermission();
        page.checkAllTried(AdminPage.WORKS, tour.mqadmin.worked);
    }

    private void topics() throws Exception {
        String topic = stage.topic + "-made";
        mqadmin.run("updateTopic -t " + topic + " -r 3 -w 2" + IN_CLUSTER).prints("create topic to \\S+ success");
        stage.ask("await-route " + topic);
        mqadmin.run("topicList").prints("^" + topic + "$");
        mqadmin.run("topicRoute -t " + topic).prints("\"readQueueNums\":3", "\"writeQueueNums\":2", leader, follower);
        mqadmin.run("topicClusterList -t " + topic).prints("^" + Mqadmin.CLUSTER + "$");
        mqadmin.run("allocateMQ -t " + topic + " -i 127.0.0.2,127.0.0.3").prints(3, "\"queueId\"");
        mqadmin.run("updateTopicPerm -t " + topic + " -p 4" + IN_CLUSTER).prints("from 6 to 4");
        awaitPerm(topic, PermName.PERM_READ);
        mqadmin.run("deleteTopic -t " + topic + IN_CLUSTER).prints("from NameServer success");
        Check.refused("a deleted topic's route", TOPIC_NOT_EXIST, () -> api.examineTopicRouteInfo(topic));
        Check.that("the topic to be gone", !api.getAllTopicConfig(leader, 15_000).getTopicConfigTable().containsKey(topic));

        if (Mqadmin.isRelease5()) {
            Files.writeString(Path.of("topics.json"), """
                [{"topicName": "%1$s-a", "readQueueNums": 1, "writeQueueNums": 1},
                 {"topicName": "%1$s-b", "perm": 4, "attributes": {"+message.type": "FIFO"}}]""".formatted(topic));
            mqadmin.run("updateTopicList -f topics.json" + IN_CLUSTER).prints("success");
            awaitPerm(topic + "-a", PermName.PERM_READ | PermName.PERM_WRITE);
            awaitPerm(topic + "-b", PermName.PERM_READ);
        }
    }

    private void groups() throws Exception {
        String group = stage.group + "-made";
        mqadmin.run("updateSubGroup -g " + group + " -r 7 -d false" + IN_CLUSTER).prints("success");
        mqadmin.run("getConsumerConfig -g " + group).prints("retryMaxTimes = 7$", "consumeBroadcastEnable = false$");
        stage.ask("put-topic %RETRY%" + group + " 1");
        mqadmin.run("deleteSubGroup -g " + group + " -r true" + IN_CLUSTER).prints("success");
        Check.equal("a deleted group", null, api.examineSubscriptionGroupConfig(leader, group));
        Check.refused("its retry topic's route", TOPIC_NOT_EXIST, () -> api.examineTopicRouteInfo("%RETRY%" + group));

        if (Mqadmin.isRelease5()) {
            Files.writeString(Path.of("groups.json"), """
                [{"groupName": "%1$s-a"}, {"groupName": "%1$s-b", "retryMaxTimes": 3}]""".formatted(group));
            mqadmin.run("updateSubGroupList -f groups.json" + IN_CLUSTER).prints("success");
            var listed = api.getAllSubscriptionGroup(leader, 15_000).getSubscriptionGroupTable();
            Check.equal("the groups' retries", List.of(16, 3),
                List.of(listed.get(group + "-a").getRetryMaxTimes(), listed.get(group + "-b").getRetryMaxTimes()));
            mqadmin.run("setConsumeMode -m POP -t " + stage.topic + " -g " + group + "-a" + IN_CLUSTER).prints("success");
        }
    }

    private void keysAndValues() throws Exception {
        String name = stage.topic;
        mqadmin.run("updateKvConfig -s " + name + " -k colour -v green").prints("success");
        Check.equal("the value", "green", api.getKVConfig(name, "colour"));
        mqadmin.run("deleteKvConfig -s " + name + " -k colour").prints("success");
        Check.refused("a deleted key", QUERY_NOT_FOUND, () -> api.getKVConfig(name, "colour"));

        mqadmin.run("updateOrderConf -m put -v broker-a:4 -t " + name).prints("success");
        mqadmin.run("updateOrderConf -m get -t " + name).prints("orderConf=\\[broker-a:4\\]");
        mqadmin.run("updateOrderConf -m delete -t " + name).prints("success");
        Check.refused("a deleted order", QUERY_NOT_FOUND, () -> api.getKVConfig("ORDER_TOPIC_CONFIG", name));
    }

    /** The commands that time sends. */
    private void probes() throws Exception {
        mqadmin.run("checkMsgSendRT -a 3 -t " + stage.topic).prints(3, "^broker-a\\S* \\d true");
        mqadmin.run("sendMsgStatus -c 2 -b broker-a").prints(2, "sendStatus=SEND_OK");
        mqadmin.runUntil("clusterRT -a 3" + IN_CLUSTER, "^" + Mqadmin.CLUSTER + " broker-a \\S+ 3 0");
    }

    private void brokers() throws Exception {
        String row = "^" + Mqadmin.CLUSTER + " broker-a ";
        mqadmin.run("clusterList").prints(row + "0 " + leader + " keelmq ", row + "[1-3] " + follower + " keelmq ")
            .prints(0, "null");
        mqadmin.run("clusterList -m").prints(row + "0 0 [1-9]\\d* [1-9]");
        mqadmin.run("brokerStatus -b " + leader).prints("^role : (leader|master)$", "^brokerActive : true$");
        mqadmin.run("getBrokerConfig" + IN_CLUSTER).prints(3, "^traceTopicEnable = true$");
        mqadmin.run("getNamesrvConfig").prints("^listenPort = 9876$");
        mqadmin.run("deleteExpiredCommitLog" + IN_CLUSTER).prints("^success");

        if (Mqadmin.isRelease5()) {
            String at = " -b " + leader;
            String threshold = "\"" + stage.group + "\":4096";
            mqadmin.run("updateColdDataFlowCtrGroupConfig -v 4096 -g " + stage.group + at).prints("success");
            mqadmin.run("getColdDataFlowCtrInfo" + at).prints(threshold);
            mqadmin.run("removeColdDataFlowCtrGroupConfig -g " + stage.group + at).prints("success");
            mqadmin.run("getColdDataFlowCtrInfo" + at).prints("configTable").prints(0, threshold);
        }
    }

    private void exports() throws Exception {
        export("exportMetadata", "metadata.json")
            .prints("\"topicName\":\"" + stage.topic + "\"", "\"groupName\":\"" + stage.group + "\"")
            .prints(0, "TBW102|_REPLY_TOPIC|SCHEDULE_TOPIC|\"broker-a\"");
        export("exportConfigs", "configs.json").prints("\"slaveBrokerSize\":2", "\"traceTopicEnable\":\"true\"");
        export("exportMetrics", "metrics.json").prints("\"commitLogDiskRatio\":\"[01]", "\"groupSize\":[1-9]");
    }

    private Mqadmin.Output export(String command, String file) throws Exception {
        mqadmin.run(command + " -f exports" + IN_CLUSTER).prints("success");
        return new Mqadmin.Output(command, Files.readString(Path.of("exports", file)));
    }

    /** Returns the commands that printed the page's reason. */
    private Set<String> refusals(AdminPage page) throws Exception {
        String at = " -b " + leader;
        String controller = " -a " + stage.namesrv;
        String lite = " -p " + stage.topic;
        List<String> lines = List.of(
            "cleanExpiredCQ" + IN_CLUSTER,
            "cleanUnusedTopic" + IN_CLUSTER,
            "updateAclConfig -a someone -s something" + at,
            "deleteAclConfig -a someone" + at,
            "updateGlobalWhiteAddr -g 127.0.0.2" + at,
            "clusterAclConfigVersion" + at,
            "exportPopRecord" + at,
            "updateStaticTopic -qn 4 -t " + stage.topic + "-static" + IN_CLUSTER,
            "addBroker -c " + leader + " -b broker.conf",
            "removeBroker -c " + leader + " -b DefaultCluster:broker-a:0",
            "haStatus" + at,
            "resetMasterFlushOffset -o 0" + at,
            "getBrokerEpoch -b broker-a",
            "getSyncStateSet -b broker-a" + controller,
            "getControllerMetaData" + controller,
            "getControllerConfig" + controller,
            "updateControllerConfig -k a -v b" + controller,
            "electMaster -b 1 -bn broker-a" + controller + IN_CLUSTER,
            "cleanBrokerMetadata -bn broker-a" + controller + IN_CLUSTER,
            "setCommitLogReadAheadMode -m 0" + at,
            "rocksDBConfigToJson -t topics" + IN_CLUSTER,
            "checkRocksdbCqWriteProgress" + IN_CLUSTER,
            "switchTimerEngine -e R" + at,
            "getBrokerLiteInfo" + at,
            "getParentTopicInfo" + lite,
            "getLiteTopicInfo -l a" + lite,
            "getLiteClientInfo -g a -c a" + lite,
            "getLiteGroupInfo -g a" + lite,
            "triggerLiteDispatch -g a" + lite);
        Set<String> refused = new TreeSet<>();
        for (String line : lines) {
            String command = line.split(" ")[0];
            if (Mqadmin.commands().contains(command)) {
                String reason = page.reason(command);
                // The commands that name a parent topic drop the remark.
                mqadmin.attempt(line).prints(line.endsWith(lite) ? "\\berror\\b" : reason);
                refused.add(command);
            }
        }
        mqadmin.attempt("updateBrokerConfig -k fileReservedTime -v 1" + at).prints("CODE: 16");
        mqadmin.attempt("updateNamesrvConfig -k orderMessageEnable -v true").prints("CODE: 16");
        return refused;
    }

    private void writePermission() throws Exception {
        mqadmin.run("wipeWritePerm -b broker-a").prints("OK, [1-9]");
        awaitPerm(stage.topic, PermName.PERM_READ);
        mqadmin.run("addWritePerm -b broker-a").prints("OK, [1-9]");
        awaitPerm(stage.topic, PermName.PERM_READ | PermName.PERM_WRITE);
    }

    private void awaitPerm(String topic, int perm) throws Exception {
        Check.eventually("the route of " + topic + " to have perm " + perm, () ->
            Check.onceRouted("a route", () -> api.examineTopicRouteInfo(topic)).getQueueDatas().get(0).getPerm() == perm);
    }
}
