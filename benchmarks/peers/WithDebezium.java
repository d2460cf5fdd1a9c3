import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;

/** Write this many changes as lines of changes.jsonl, by the settings in debezium.properties. */
public class WithDebezium {
  private static long written;

  public static void main(String[] arguments) throws Exception {
    long wanted = Long.parseLong(arguments[0]);
    var settings = new Properties();
    settings.load(Files.newBufferedReader(Path.of("debezium.properties")));
    var out = Files.newBufferedWriter(Path.of("changes.jsonl"));
    DebeziumEngine.create(Json.class)
        .using(settings)
        .using(
            (success, message, error) -> {
              System.err.println(message);
              Runtime.getRuntime().halt(1);
            })
        .notifying(
            (changes, committer) -> {
              try {
                for (var change : changes) {
                  out.write(change.value());
                  out.write('\n');
                  committer.markProcessed(change);
                }
                out.flush();
              } catch (IOException error) {
                throw new UncheckedIOException(error);
              }
              committer.markBatchFinished();
              written += changes.size();
              if (written >= wanted) {
                Runtime.getRuntime().halt(0); // it is not charged for shutting down
              }
            })
        .build()
        .run();
  }
}
