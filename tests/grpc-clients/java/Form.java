import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URLDecoder;
import java.net.URLEncoder;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.BiConsumer;
import java.util.stream.Collectors;

/** Fields as in a URL's query. A name may repeat. */
final class Form {
    private final List<Map.Entry<String, String>> fields = new ArrayList<>();

    static Form parse(String line) {
        Form form = new Form();
        for (String field : line.split("&")) {
            String[] parts = field.split("=", 2);
            form.add(parts[0], URLDecoder.decode(parts[1], UTF_8));
        }
        return form;
    }

    /** What a message has in both protocols. */
    static Form ofMessage(Object id, String topic, byte[] body, Iterable<String> keys, Map<String, String> properties) {
        Form form = new Form().add("id", id).add("topic", topic).add("body", HexFormat.of().formatHex(body));
        keys.forEach(key -> form.add("key", key));
        properties.forEach((name, value) -> form.add("property", name + "=" + value));
        return form;
    }

    /** Adds nothing for null. */
    Form add(String name, Object value) {
        if (value != null) {
            fields.add(Map.entry(name, value.toString()));
        }
        return this;
    }

    List<String> all(String name) {
        return fields.stream().filter(field -> field.getKey().equals(name)).map(Map.Entry::getValue).toList();
    }

    Optional<String> find(String name) {
        return all(name).stream().findFirst();
    }

    String get(String name) {
        return find(name).orElseThrow(() -> new IllegalArgumentException("no field " + name));
    }

    Duration seconds(String name) {
        return Duration.ofSeconds(Long.parseLong(get(name)));
    }

    byte[] body() {
        return HexFormat.of().parseHex(get("body"));
    }

    void forEachProperty(BiConsumer<String, String> action) {
        all("property").stream().map(pair -> pair.split("=", 2)).forEach(pair -> action.accept(pair[0], pair[1]));
    }

    @Override
    public String toString() {
        return fields.stream()
            .map(field -> field.getKey() + "=" + URLEncoder.encode(field.getValue(), UTF_8))
            .collect(Collectors.joining("&"));
    }
}
