/** One JVM carries out order after order, so that it is equally warm for every system. */
final class Orders {
    interface Work {
        String report(String[] order) throws Exception;
    }

    private Orders() {}

    /** The runner answers each report with the next order, and the last with "done". */
    static void serve(Work work) {
        Runner.runAndExit(() -> {
            String order = Runner.ask("ready");
            while (!order.equals("done")) {
                order = Runner.ask(carryOut(work, order.split(" ")));
            }
        });
    }

    private static String carryOut(Work work, String[] order) {
        try {
            return "report " + work.report(order);
        } catch (Exception failure) {
            return "failed " + failure;
        }
    }
}
