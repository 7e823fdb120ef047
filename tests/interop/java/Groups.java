import java.util.List;

/** Consumer groups: their offsets and their members. */
final class Groups {
    private Groups() {}

    static void resume(Stage stage) throws Exception {
        Inbox first = stage.pushConsumer("*").start();
        first.expect(stage.fill("early", 5));
        // A push consumer first saves its offsets 10 s after it starts, or else when it stops.
        Check.eventually("the consumer to count its messages as done", () -> first.isDoneUpTo(stage.queues(), 5));
        first.consumer.shutdown();
        stage.ask("await-committed " + stage.group + " 5");

        List<String> missed = stage.fill("late", 5);
        stage.pushConsumer("*").start().expect(missed);
    }

    static void broadcast(Stage stage) throws Exception {
        List<Inbox> members = List.of(stage.pushConsumer("*"), stage.pushConsumer("*"));
        for (Inbox member : members) {
            // The enum moved to another package in 5.x, so it cannot be named here.
            var models = member.consumer.getMessageModel().getDeclaringClass();
            member.consumer.setMessageModel(Enum.valueOf(models, "BROADCASTING"));
            member.start();
        }
        List<String> sent = stage.fill("to-all", 5);
        for (Inbox member : members) {
            member.expect(sent);
        }
    }

    static void rebalance(Stage stage) throws Exception {
        // With the clients' own timer out of reach, only the broker's notice moves a queue.
        System.setProperty("rocketmq.client.rebalance.waitInterval", "3600000");
        Inbox first = stage.pushConsumer("*").start();
        checkShare(stage, "alone", List.of(first), List.of(List.of(0, 1, 2, 3)));

        Inbox second = stage.pushConsumer("*").start();
        checkShare(stage, "shared", List.of(first, second), List.of(List.of(0, 1), List.of(2, 3)));

        first.consumer.shutdown();
        checkShare(stage, "inherited", List.of(second), List.of(List.of(0, 1, 2, 3)));
    }

    /** Earlier rounds are left out: a queue that changes hands may deliver them again. */
    private static void checkShare(Stage stage, String round, List<Inbox> members, List<List<Integer>> shares)
        throws Exception {
        Check.eventually("the queues to be shared as " + shares,
            () -> members.stream().map(member -> member.queues(stage.topic)).toList().equals(shares));
        List<String> sent = stage.fill(round, 5);
        for (int i = 0; i < members.size(); i++) {
            List<Integer> share = shares.get(i);
            members.get(i).expect(round, sent.stream()
                .filter(message -> share.stream().anyMatch(queue -> message.startsWith(queue + "@")))
                .toList());
        }
    }
}
