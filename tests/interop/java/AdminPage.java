import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.regex.Pattern;

/** What docs/mqadmin.md says of the commands of this JVM's release. */
final class AdminPage {
    static final String WORKS = "Works";
    static final String NEEDS_ACL = "Works with ACL";
    static final String REFUSED = "Refused";
    /** The command asks no server for what it is about. */
    static final String NO_USE = "No use";

    private record Row(String status, String note) {}

    private static final Pattern COMMAND = Pattern.compile("`(\\w+)`");

    private final Map<String, Row> rows = new TreeMap<>();

    /** Fails unless the page lists exactly the release's commands, each once. */
    AdminPage(Stage stage) throws IOException {
        List<String> releases = List.of("Both", Mqadmin.isRelease5() ? "5.x" : "4.9");
        for (String line : Files.readAllLines(Path.of(stage.query("mqadmin-page")))) {
            String[] cells = line.split("\\s*\\|\\s*", -1);
            if (cells.length == 6 && releases.contains(cells[2])) {
                Check.that("a known status in " + line, List.of(WORKS, NEEDS_ACL, REFUSED, NO_USE).contains(cells[3]));
                COMMAND.matcher(cells[1]).results().map(match -> match.group(1)).forEach(command ->
                    Check.equal("an earlier row for " + command, null, rows.put(command, new Row(cells[3], cells[4]))));
            }
        }
        Check.equal("commands that the page lacks", Set.of(), without(Mqadmin.commands(), rows.keySet()));
        Check.equal("commands that the release lacks", Set.of(), without(rows.keySet(), Mqadmin.commands()));
    }

    /** The first sentence of the command's note, as a pattern. */
    String reason(String command) {
        Row row = rows.get(command);
        Check.equal("the page's status for " + command, REFUSED, row.status());
        String sentence = row.note().split("\\. ")[0].replace("`", "");
        return "(?i)" + sentence.replaceAll("[^\\w ]", "\\\\$0");
    }

    void checkAllTried(String status, Set<String> tried) {
        Set<String> listed = new TreeSet<>(rows.keySet());
        listed.removeIf(command -> !rows.get(command).status().equals(status));
        Check.equal("commands marked \"" + status + "\" but not shown to be", Set.of(), without(listed, tried));
    }

    private static Set<String> without(Set<String> all, Set<String> some) {
        Set<String> rest = new TreeSet<>(all);
        rest.removeAll(some);
        return rest;
    }
}
