import static java.nio.charset.StandardCharsets.UTF_8;

import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/**
 * Locks one queue at a time, over a client's own connection. The client's own call is no use here:
 * it gives up after a second, and reports that just as it does a refusal.
 */
@SuppressWarnings("deprecation") // Only the producer's inner part gives access to its connection.
final class Locker {
    private static final int LOCK = 41;
    private static final int UNLOCK = 42;

    private final Stage stage;
    private final String group;
    private final MQClientInstance client;

    Locker(Stage stage, String group) throws MQClientException {
        this.stage = stage;
        this.group = group;
        client = stage.start(new DefaultMQProducer(group)).getDefaultMQProducerImpl().getMqClientFactory();
    }

    boolean lock(int queue) throws Exception {
        return Check.onceRouted("an answer to a lock", () -> call(LOCK, queue)).contains("\"queueId\":" + queue);
    }

    void unlock(int queue) throws Exception {
        call(UNLOCK, queue);
    }

    private String call(int code, int queue) throws Exception {
        client.updateTopicRouteInfoFromNameServer(stage.topic);
        String broker = client.findBrokerAddressInPublish(Stage.BROKER);
        if (broker == null) {
            throw new MQClientException("no leader in the route", null);
        }
        RemotingCommand request = RemotingCommand.createRequestCommand(code, null);
        request.setBody("""
            {"consumerGroup":"%s","clientId":"%s","mqSet":[{"topic":"%s","brokerName":"%s","queueId":%d}]}
            """.formatted(group, client.getClientId(), stage.topic, Stage.BROKER, queue).getBytes(UTF_8));
        RemotingCommand answer = client.getMQClientAPIImpl().getRemotingClient().invokeSync(broker, request, 15_000);
        if (answer.getCode() != 0) {
            throw new MQBrokerException(answer.getCode(), answer.getRemark());
        }
        return answer.getBody() == null ? "" : new String(answer.getBody(), UTF_8);
    }
}
