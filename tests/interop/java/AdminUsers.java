import java.util.Set;
import java.util.TreeSet;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.remoting.RPCHook;

/** The mqadmin commands that need access control. harness/access.py makes the admin and the accounts. */
final class AdminUsers {
    private static final int NO_PERMISSION = 16;
    private static final String IN_CLUSTER = " -c " + Mqadmin.CLUSTER;

    private AdminUsers() {}

    static void run(Stage stage) throws Exception {
        AdminPage page = new AdminPage(stage);
        // It changes the settings and the list of users, which are everybody's.
        stage.awaitSolitude();
        Mqadmin admin = new Mqadmin(stage, signer("runner", "runner-secret"));
        Mqadmin tenant = new Mqadmin(stage, signer(stage.topic, stage.topic + "-秘密"));
        String hours = Mqadmin.isRelease5() ? "55" : "49";
        tenant.attempt("updateTopic -t " + stage.topic + IN_CLUSTER).prints("CODE: 16");
        admin.run("updateBrokerConfig -k fileReservedTime -v " + hours + IN_CLUSTER).prints("success");
        admin.attempt("updateBrokerConfig -k storePathRootDir -v elsewhere" + IN_CLUSTER).prints("CODE: 16");
        admin.run("getBrokerConfig" + IN_CLUSTER).prints("^fileReservedTime = " + hours + "$").prints(0, "runner-secret");
        if (Mqadmin.isRelease5()) {
            users(stage, admin);
        }
        Set<String> shown = new TreeSet<>(admin.worked);
        // This act's name server is open. tests/broker/remote_settings.rs changes one that is not.
        shown.add("updateNamesrvConfig");
        page.checkAllTried(AdminPage.NEEDS_ACL, shown);
    }

    private static void users(Stage stage, Mqadmin admin) throws Exception {
        String broker = stage.query("leader-address");
        String rule = " -s User:bea -r Topic:" + stage.topic + " -a Pub" + IN_CLUSTER;
        admin.run("createUser -u bea -p first -t Normal" + IN_CLUSTER).prints("success");
        admin.run("updateUser -u bea -p second" + IN_CLUSTER).prints("success");
        admin.run("getUser -u bea" + IN_CLUSTER).prints("^bea \\S+ Normal enable").prints(0, "second");
        admin.run("createAcl -d Deny" + rule).prints("success");
        admin.run("getAcl -s User:bea" + IN_CLUSTER).prints("Topic:" + stage.topic + " \\[Pub\\] .*Deny");
        DefaultMQProducer bea = stage.start(new DefaultMQProducer(stage.group, signer("bea", "second")));
        Check.Action send = () -> Stage.acknowledged(bea.send(stage.message("hello"), stage.queue(0)));
        Check.refused("a denied send", NO_PERMISSION, send);
        admin.run("updateAcl -d Allow" + rule).prints("success");
        admin.run("copyUser -u bea -f " + broker + " -t " + broker).prints("success");
        admin.run("copyAcl -s User:bea -f " + broker + " -t " + broker).prints("success");
        admin.run("listAcl" + IN_CLUSTER).prints(1, "^User:bea .*Allow");
        send.run();
        admin.run("deleteAcl -s User:bea" + IN_CLUSTER).prints("success");
        Check.refused("a send with no rule", NO_PERMISSION, send);
        admin.run("deleteUser -u bea" + IN_CLUSTER).prints("success");
        admin.run("listUser" + IN_CLUSTER).prints("^runner ").prints(0, "^bea ");
    }

    private static RPCHook signer(String accessKey, String secretKey) {
        return new AclClientRPCHook(new SessionCredentials(accessKey, secretKey));
    }
}
