package blockd.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.net.URI;
import org.apache.spark.storage.BlockManagerId;
import scala.Option;

/** A daemon, alone or in a cluster. */
final class Node {
  /** Where its Spark port is, and what that asks of a client. */
  record Port(String host, int number, boolean secret, boolean tls) {}

  final String name;
  final URI url;
  /** It has failed us, and has not been cleared since. */
  volatile boolean suspect;
  private volatile long failedAt;
  volatile boolean draining;
  /** Null until the daemon has been asked, and again after a failure: it may come back changed. */
  private volatile Port port;

  Node(String name, URI url) {
    this.name = name;
    this.url = url;
  }

  /**
   * What Spark is told of an output that this node took. The id is Spark's unit of loss: one failed
   * fetch drops all outputs that have it. With an id for each map, a few lost outputs would use up
   * the attempts of a stage. The host is made up, since Spark drops what lay on a worker that it loses.
   */
  BlockManagerId location() {
    return BlockManagerId.apply(executorId(), name + ".blockd.invalid", 1, Option.empty());
  }

  String executorId() {
    return "blockd-" + name;
  }

  void fail() {
    failedAt = System.nanoTime();
    suspect = true;
    port = null;
  }

  /** Clears a suspect that answers. It first sits out a timeout, since one whose disk hangs answers too. */
  void recheck(Settings settings) throws IOException {
    if (suspect && System.nanoTime() - failedAt >= settings.timeout.toNanos()) {
      learn(describe(settings, url));
      suspect = false;
    }
  }

  Port port(Settings settings) throws IOException {
    Port known = port;
    return known != null ? known : learn(describe(settings, url));
  }

  private Port learn(JsonNode description) {
    String host = description.path("host").asText();
    Port told = new Port(host.isEmpty() ? url.getHost() : host, description.path("port").asInt(),
        description.path("secret").asBoolean(), description.path("tls").asBoolean());
    port = told;
    return told;
  }

  static JsonNode describe(Settings settings, URI url) throws IOException {
    JsonNode description;
    try {
      description = Http.call(settings, url, "GET", "/v1/spark/plugin", Http.Body.NONE);
    } catch (Http.Refusal e) {
      throw e.status != 404 ? e : new Http.Refusal(404, "", e.getMessage() + " (it needs --spark-listen, and a release that has the plugin)");
    }
    if (description.path("version").asInt() != Run.FORMAT) {
      throw new IOException(url + " does not serve this plugin: use the jar that came with the daemon");
    }
    return description;
  }
}
