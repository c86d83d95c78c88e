package blockd.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.net.URI;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The live nodes, as they were last heard of, and calls that any of them can answer. A node that has
 * failed comes last until it answers the background, so only one task has to wait for a frozen one.
 */
final class Nodes implements AutoCloseable {
  private static final Logger LOG = LoggerFactory.getLogger(Nodes.class);
  private static final long REFRESH_SECONDS = 5, PAUSE_MILLIS = 500;

  private final Settings settings;
  private final ScheduledExecutorService background = Threads.scheduler("blockd-nodes", 2);
  private final AtomicInteger turn = new AtomicInteger(ThreadLocalRandom.current().nextInt());
  private volatile List<Node> live = List.of();

  private interface Call {
    void on(Node node) throws IOException;
  }

  Nodes(Settings settings) {
    this.settings = settings;
    background.scheduleWithFixedDelay(this::refreshQuietly, REFRESH_SECONDS, REFRESH_SECONDS, TimeUnit.SECONDS);
    background.scheduleWithFixedDelay(this::askSuspects, 1, 1, TimeUnit.SECONDS);
  }

  /** Returns the nodes in the order in which to try them. Each call starts at another. */
  List<Node> inTurn() throws IOException {
    if (live.isEmpty()) {
      refresh();
    }
    List<Node> sound = new ArrayList<>(), draining = new ArrayList<>(), suspect = new ArrayList<>();
    for (Node node : live) {
      (node.suspect ? suspect : node.draining ? draining : sound).add(node);
    }
    int distance = turn.incrementAndGet();
    List<Node> all = new ArrayList<>();
    for (List<Node> group : List.of(sound, draining, suspect)) {
      Collections.rotate(group, distance);
      all.addAll(group);
    }
    return all;
  }

  /** Is {@link #inTurn}, but begins with the node that Spark knows by this id, if that is sound. */
  List<Node> beginningWith(String executorId) throws IOException {
    List<Node> all = inTurn();
    all.sort(Comparator.comparing(node -> node.suspect || !node.executorId().equals(executorId)));
    return all;
  }

  Node any() throws IOException {
    return call("reach blockd", node -> {});
  }

  /** Returns the node that took the block. Replicas that lack a node now are made when there is one. */
  Node put(String id, String options, Http.Body body) throws IOException {
    return call("put " + id, node -> {
      node.port(settings); // a node that could not serve the block is not to be its location
      Http.call(settings, node.url, "PUT", "/v1/blocks/" + id + "?min-replicas=1&replicas=" + settings.replicas + "&" + options, body);
    });
  }

  void deletePrefix(String prefix) throws IOException {
    call("delete " + prefix, node -> Http.call(settings, node.url, "DELETE", "/v1/blocks?prefix=" + prefix, Http.Body.NONE));
  }

  /** Tries one node after another, until one succeeds or the patience that began with the first failure ends. */
  private Node call(String what, Call call) throws IOException {
    Patience patience = new Patience(settings.patience);
    while (true) {
      Node node = null;
      try {
        node = inTurn().get(0);
        call.on(node);
        return node;
      } catch (IOException e) {
        if (Thread.currentThread().isInterrupted()) { // the task has been killed
          throw e;
        }
        if (e instanceof Http.Refusal refusal && refusal.lasting() || patience.over()) {
          throw new IOException("cannot " + what + ": " + e.getMessage(), e);
        }
        LOG.warn("Cannot {} yet: {}", what, e.getMessage());
        if (node != null) {
          node.fail();
        }
        pause();
      }
    }
  }

  private static void pause() throws InterruptedIOException {
    try {
      Thread.sleep(PAUSE_MILLIS);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new InterruptedIOException();
    }
  }

  /** Asks the nodes that are known, and then the servers of the settings, until one names the nodes. */
  private void refresh() throws IOException {
    List<Node> known = new ArrayList<>(live);
    Collections.shuffle(known);
    Set<URI> urls = new LinkedHashSet<>();
    known.stream().filter(node -> !node.suspect).forEach(node -> urls.add(node.url));
    urls.addAll(settings.servers);
    known.forEach(node -> urls.add(node.url));
    List<String> failures = new ArrayList<>();
    for (URI url : urls) {
      try {
        adopt(url, Node.describe(settings, url));
        return;
      } catch (IOException e) {
        if (e instanceof Http.Refusal refusal && refusal.lasting()) {
          throw e;
        }
        failures.add(e.getMessage());
      }
    }
    throw new IOException(String.join("; ", failures));
  }

  private synchronized void adopt(URI asked, JsonNode description) throws IOException {
    List<Node> now = new ArrayList<>();
    for (JsonNode member : description.path("nodes")) {
      Node node = known(member.path("name").asText(), urlOf(member));
      node.draining = member.path("draining").asBoolean();
      now.add(node);
    }
    if (now.isEmpty()) {
      if (settings.servers.size() > 1) { // each would lack what the others have taken
        throw new IOException(asked + " is in no cluster: name it alone, or start the daemons with --etcd");
      }
      now.add(known("alone", asked));
    }
    if (now.size() < settings.replicas && now.size() < live.size()) {
      LOG.warn("Only {} of blockd's nodes are left, so new outputs get fewer than {} replicas for now", now.size(), settings.replicas);
    }
    live = List.copyOf(now);
  }

  private static URI urlOf(JsonNode member) throws IOException {
    URI url = URI.create(member.path("url").asText());
    if (url.getHost() == null) {
      throw new IOException("a node has --advertise " + url + ", and " + Settings.HOST_RULE);
    }
    return url;
  }

  private Node known(String name, URI url) {
    return live.stream().filter(node -> node.name.equals(name) && node.url.equals(url)).findAny().orElseGet(() -> new Node(name, url));
  }

  private void refreshQuietly() {
    try {
      refresh();
    } catch (IOException | RuntimeException e) {
      LOG.debug("Cannot ask for blockd's nodes", e);
    }
  }

  private void askSuspects() {
    for (Node node : live) {
      try {
        node.recheck(settings);
      } catch (IOException | RuntimeException e) {
        LOG.debug("{} is still away", node.url, e);
      }
    }
  }

  @Override
  public void close() {
    background.shutdownNow();
  }
}
