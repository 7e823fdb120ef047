import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.exception.RemotingException;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Request-reply: the broker pushes a reply down the requester's own connection. */
@SuppressWarnings("deprecation") // Only the producer's inner part tells where it sends.
final class Replies {
    private static final int ROUTE_REQUEST = 105;
    private static final int SYSTEM_ERROR = 1;
    private static final long TIMEOUT_MILLIS = 30_000;

    private Replies() {}

    static void roundTrip(Stage stage) throws Exception {
        DefaultMQProducer requester = stage.start(new DefaultMQProducer(stage.group + "-requester"));
        DefaultMQProducer responder = stage.producer();
        Inbox inbox = respond(stage, body -> responder);
        checkReply(stage, requester, "sync");
        // Past 4 KiB the client compresses a body, and the reply's header must say so.
        checkReply(stage, requester, "large ".repeat(2_000));

        CompletableFuture<Message> reply = new CompletableFuture<>();
        requester.request(stage.message("async"), new RequestCallback() {
            @Override
            public void onSuccess(Message message) {
                // A 4.9 client also calls this, with no message, once the request is sent.
                if (message != null) {
                    reply.complete(message);
                }
            }

            @Override
            public void onException(Throwable error) {
                reply.completeExceptionally(error);
            }
        }, TIMEOUT_MILLIS);
        Check.equal("the reply", "re: async", Stage.body(reply.get(Check.PATIENCE_SECONDS, TimeUnit.SECONDS)));

        Message stray = MessageUtil.createReplyMessage(inbox.await("sync", 1).get(0).message(), new byte[1]);
        Stage.with(stray, "REPLY_TO_CLIENT", "127.0.0.1@nobody");
        Check.refused("a reply to a client that is not connected", SYSTEM_ERROR,
            () -> responder.send(stray, Stage.soleQueue(stray.getTopic())));
    }

    /** Every pairing of nodes, as when clients hold routes from before and after a change of leader. */
    static void acrossNodes(Stage stage) throws Exception {
        String leader = stage.query("leader-address");
        List<String> nodes = new ArrayList<>(List.of(stage.query("follower-addresses").split(",")));
        nodes.add(leader);
        Map<String, DefaultMQProducer> requesters = new HashMap<>();
        Map<String, DefaultMQProducer> responders = new HashMap<>();
        for (String node : nodes) {
            requesters.put(node, producerAt(stage, node, leader));
            responders.put(node, producerAt(stage, node, leader));
        }
        respond(stage, body -> responders.get(body.split(" ")[1]));
        for (String from : nodes) {
            for (String to : nodes) {
                checkReply(stage, requesters.get(from), from + " " + to);
                Check.equal("the nodes used", List.of(from, to),
                    List.of(node(requesters.get(from)), node(responders.get(to))));
            }
        }
    }

    private static Inbox respond(Stage stage, Function<String, DefaultMQProducer> responder) throws Exception {
        return stage.pushConsumer("*").start((request, context) -> {
            String body = Stage.body(request);
            try {
                responder.apply(body).send(MessageUtil.createReplyMessage(request, ("re: " + body).getBytes(UTF_8)));
            } catch (MQClientException | MQBrokerException | RemotingException | InterruptedException error) {
                // The requester times out, which fails the scenario.
                error.printStackTrace();
            }
            return true;
        });
    }

    private static void checkReply(Stage stage, DefaultMQProducer requester, String body) throws Exception {
        Message request = stage.message(body);
        Message reply = requester.request(request, TIMEOUT_MILLIS);
        Check.equal("the reply", "re: " + body, Stage.body(reply));
        Check.equal("its topic", "DefaultCluster_REPLY_TOPIC", reply.getTopic());
        Check.equal("its correlation id", request.getProperty("CORRELATION_ID"), reply.getProperty("CORRELATION_ID"));
    }

    /** A producer whose routes show {@code node} in the leader's place. */
    private static DefaultMQProducer producerAt(Stage stage, String node, String leader) throws MQClientException {
        return stage.start(new DefaultMQProducer(stage.group + "-producer", new RPCHook() {
            @Override
            public void doBeforeRequest(String address, RemotingCommand request) {}

            @Override
            public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {
                if (request.getCode() == ROUTE_REQUEST && response != null && response.getBody() != null) {
                    response.setBody(new String(response.getBody(), UTF_8).replace(leader, node).getBytes(UTF_8));
                }
            }
        }));
    }

    private static String node(DefaultMQProducer producer) {
        return producer.getDefaultMQProducerImpl().getMqClientFactory().findBrokerAddressInPublish(Stage.BROKER);
    }
}
