import java.nio.file.Path;
import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.netty.TlsSystemConfig;

/** Mutual TLS to the name server and the brokers. harness/tls.py makes the files. */
final class Tls {
    private Tls() {}

    static void run(Stage stage) throws Exception {
        Path files = Path.of(System.getProperty("user.home")).resolveSibling("tls");
        // Users give these as system properties. Each client reads them when it starts.
        TlsSystemConfig.tlsTestModeEnable = false;
        TlsSystemConfig.tlsClientAuthServer = true;
        TlsSystemConfig.tlsClientTrustCertPath = files.resolve("ca.pem").toString();
        stage.settings = client -> client.setUseTLS(true);
        DefaultMQProducer anonymous = stage.start(new DefaultMQProducer("anonymous"));
        try {
            anonymous.fetchPublishMessageQueues(stage.topic);
            throw new AssertionError("a client without a certificate got a route");
        } catch (MQClientException expected) {
            anonymous.shutdown();
        }

        TlsSystemConfig.tlsClientCertPath = files.resolve("client.pem").toString();
        TlsSystemConfig.tlsClientKeyPath = files.resolve("client.key").toString();
        Inbox inbox = stage.pushConsumer("*").start();
        List<String> sent = stage.fill("secret", 8);
        stage.checkStored(sent);
        inbox.await("secret-31", 1);

        // Uncompressed, it spans many TLS records each way.
        Message large = stage.message("x".repeat(3 << 20));
        String body = Stage.body(large);
        stage.producer().setCompressMsgBodyOverHowmuch(Integer.MAX_VALUE);
        sent.add(Stage.placed(stage.send(large, 0), body));
        stage.checkStored(sent);
    }
}
