import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;

/** Each way to send, and each part of a message, checked by reading it back. */
final class Sending {
    private Sending() {}

    static void sync(Stage stage) throws Exception {
        List<String> sent = new ArrayList<>();
        for (int i = 0; i < 40; i++) {
            String body = "sync-" + i;
            SendResult result = Stage.acknowledged(stage.producer().send(stage.message(body)));
            // The producer takes the queues in turn.
            Check.equal("offset of " + body, (long) i / Stage.QUEUES, result.getQueueOffset());
            sent.add(Stage.placed(result, body));
        }
        stage.checkStored(sent);
    }

    static void async(Stage stage) throws Exception {
        List<CompletableFuture<SendResult>> replies = new ArrayList<>();
        for (int i = 0; i < 200; i++) {
            CompletableFuture<SendResult> reply = new CompletableFuture<>();
            replies.add(reply);
            stage.producer().send(stage.message("async-" + i), new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    reply.complete(result);
                }

                @Override
                public void onException(Throwable error) {
                    reply.completeExceptionally(error);
                }
            });
        }
        List<String> sent = new ArrayList<>();
        for (int i = 0; i < replies.size(); i++) {
            SendResult result = replies.get(i).get(Check.PATIENCE_SECONDS, TimeUnit.SECONDS);
            sent.add(Stage.placed(Stage.acknowledged(result), "async-" + i));
        }
        stage.checkStored(sent);
    }

    static void oneway(Stage stage) throws Exception {
        List<String> bodies = IntStream.range(0, 40).mapToObj(i -> "oneway-" + i).toList();
        for (String body : bodies) {
            stage.producer().sendOneway(stage.message(body));
        }
        List<MessageExt> stored = stage.read(stage.queues(), bodies.size());
        Check.sameItems("stored bodies", bodies, stored.stream().map(Stage::body).toList());
    }

    static void batch(Stage stage) throws Exception {
        List<Message> sent = new ArrayList<>();
        List<String> offsetIds = new ArrayList<>();
        for (int size : new int[] {10, 1, 50}) {
            List<Message> batch = IntStream.range(sent.size(), sent.size() + size)
                .mapToObj(i -> labelled(stage, "batch-" + i, ("body-" + i).getBytes(UTF_8)))
                .toList();
            SendResult result = Stage.acknowledged(stage.producer().send(batch, stage.queue(2)));
            Check.equal("first offset of the batch", (long) sent.size(), result.getQueueOffset());
            sent.addAll(batch);
            offsetIds.addAll(List.of(result.getOffsetMsgId().split(",")));
        }
        List<MessageExt> stored = stage.read(List.of(stage.queue(2)), sent.size());
        Check.equal("offset ids", offsetIds, stored.stream().map(Sending::offsetId).toList());
        for (int i = 0; i < sent.size(); i++) {
            checkSame(sent.get(i), stored.get(i));
        }
    }

    static void content(Stage stage) throws Exception {
        byte[] everyByte = new byte[256];
        IntStream.range(0, 256).forEach(i -> everyByte[i] = (byte) i);
        byte[] noise = new byte[1 << 20];
        new Random(1).nextBytes(noise);
        List<Message> sent = List.of(
            labelled(stage, "plain", "hello".getBytes(UTF_8)),
            labelled(stage, "订单-ñ-🚀", "你好, мир 🚀".getBytes(UTF_8)),
            labelled(stage, "binary", everyByte),
            labelled(stage, "compressible", "keel ".repeat(100_000).getBytes(UTF_8)),
            labelled(stage, "incompressible", noise));

        long before = System.currentTimeMillis();
        List<SendResult> results = new ArrayList<>();
        for (Message message : sent) {
            results.add(stage.send(message, 1));
        }
        long after = System.currentTimeMillis();

        List<MessageExt> stored = stage.read(List.of(stage.queue(1)), sent.size());
        Check.equal("stored messages", sent.size(), stored.size());
        for (int i = 0; i < sent.size(); i++) {
            MessageExt message = stored.get(i);
            checkSame(sent.get(i), message);
            Check.equal("message id", results.get(i).getMsgId(), message.getMsgId());
            Check.equal("offset id", results.get(i).getOffsetMsgId(), offsetId(message));
            Check.equal("born host", "127.0.0.1",
                ((InetSocketAddress) message.getBornHost()).getAddress().getHostAddress());
            Check.equal("reconsume times", 0, message.getReconsumeTimes());
            Check.that("born and store times in order, within the sends",
                before <= message.getBornTimestamp()
                    && message.getBornTimestamp() <= message.getStoreTimestamp()
                    && message.getStoreTimestamp() <= after);
        }
        Check.that("the repetitive body to be stored compressed", stored.get(3).getStoreSize() < 10_000);
        Check.equal("compression flag of a short body",
            0, stored.get(0).getSysFlag() & MessageSysFlag.COMPRESSED_FLAG);
    }

    static void binaryHeaders(Stage stage) throws Exception {
        System.setProperty("rocketmq.serialize.type", "ROCKETMQ");
        Check.equal("header encoding",
            SerializeType.ROCKETMQ, RemotingCommand.getSerializeTypeConfigInThisServer());
        sendAndConsume(stage);
    }

    static void vipChannel(Stage stage) throws Exception {
        stage.settings = client -> client.setVipChannelEnabled(true);
        sendAndConsume(stage);
    }

    private static void sendAndConsume(Stage stage) throws Exception {
        content(stage);
        List<String> all = new ArrayList<>(Stage.placed(stage.read(stage.queue(1))));
        Inbox inbox = stage.pushConsumer("*").start();
        all.addAll(stage.fill("live", 5));
        inbox.expect(all);
    }

    private static Message labelled(Stage stage, String label, byte[] body) {
        Message message = new Message(stage.topic, "tag-" + label, body);
        message.setKeys(List.of("key-" + label, "second"));
        message.setFlag(label.length());
        Map.of("label", label, "属性", "a=b; \"c\" \\ {d}\n").forEach(message::putUserProperty);
        return message;
    }

    private static void checkSame(Message sent, MessageExt stored) {
        Check.equal("topic", sent.getTopic(), stored.getTopic());
        Check.equal("flag", sent.getFlag(), stored.getFlag());
        for (String key : List.of("TAGS", "KEYS", "UNIQ_KEY", "label", "属性")) {
            Check.that("the producer to have set " + key, sent.getProperty(key) != null);
            Check.equal("property " + key, sent.getProperty(key), stored.getProperty(key));
        }
        Check.that("the body sent with " + sent.getTags(), Arrays.equals(sent.getBody(), stored.getBody()));
    }

    private static String offsetId(MessageExt message) {
        return ((MessageClientExt) message).getOffsetMsgId();
    }
}
