package blockd.spark;

import java.io.IOException;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.shuffle.api.ShuffleDriverComponents;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Marks a run as the plugin's, keeps its lease, and deletes what Spark has done with. */
final class Driver implements ShuffleDriverComponents {
  private static final Logger LOG = LoggerFactory.getLogger(Driver.class);
  private static final String TRACKING = "spark.dynamicAllocation.shuffleTracking.enabled";
  private static final long LONGEST_BEAT_MILLIS = 10_000;

  private final Settings settings;
  private final ShuffleDriverComponents local;
  private final Run run = Run.random();
  private final Nodes nodes;
  private final ScheduledExecutorService heart = Threads.scheduler("blockd-lease", 1);
  private final ScheduledExecutorService cleaner = Threads.scheduler("blockd-cleaner", 1);
  private final AtomicBoolean shuffled = new AtomicBoolean();
  /** The context's own, which gains the application's id later. Null until the run is marked. */
  private volatile SparkConf conf;

  Driver(Settings settings, ShuffleDriverComponents local) {
    this.settings = settings;
    this.local = local;
    nodes = new Nodes(settings);
  }

  @Override
  public Map<String, String> initializeApplication() {
    local.initializeApplication();
    SparkConf context = SparkEnv.get().conf();
    adjust(context);
    try {
      nodes.refresh();
      trySparkPort();
      mark(context);
    } catch (IOException e) {
      throw Settings.wrong("cannot use %s: %s", Settings.SERVERS, e.getMessage());
    }
    conf = context;
    long beat = Math.min(settings.lease.toMillis() / 5, LONGEST_BEAT_MILLIS);
    heart.scheduleWithFixedDelay(this::renew, beat, beat, TimeUnit.MILLISECONDS);
    LOG.info("Keeping shuffle data in blockd, under {}", run.outputs());
    return run.forExecutors();
  }

  /** Changes two of Spark's defaults, which serve to save files that are no longer on the executors. */
  private void adjust(SparkConf context) {
    context.setIfMissing("spark.storage.decommission.shuffleBlocks.enabled", "false");
    context.setIfMissing(TRACKING, "false");
    if (context.getBoolean(TRACKING, false) && context.getBoolean("spark.dynamicAllocation.enabled", false)) {
      LOG.warn("{} keeps idle executors, although blockd has their outputs: set it to false", TRACKING);
    }
    boolean encrypts = List.of("spark.network.crypto.enabled", "spark.ssl.rpc.enabled", "spark.authenticate.enableSaslEncryption")
        .stream().anyMatch(setting -> context.getBoolean(setting, false));
    boolean plain = settings.servers.stream().anyMatch(url -> url.getScheme().equals("http"));
    if (encrypts && plain && !context.getBoolean("spark.io.encryption.enabled", false)) {
      LOG.warn("Spark encrypts its traffic, but outputs reach blockd in the clear: use https in {}", Settings.SERVERS);
    }
  }

  /** A wrong secret would otherwise show only after the first stage, as lost data. */
  private void trySparkPort() throws IOException {
    IOException failure = null;
    try (Connections connections = new Connections(settings, run)) {
      for (Node node : nodes.inTurn()) {
        try {
          connections.to(node);
          return;
        } catch (IOException e) {
          failure = e;
        }
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new IOException("interrupted", e);
    }
    throw failure;
  }

  private void mark(SparkConf context) throws IOException {
    byte[] mark = Http.JSON.writeValueAsBytes(Http.JSON.createObjectNode()
        .put("version", Run.FORMAT).put("run", run.name()).put("app", context.get("spark.app.id", ""))
        .put("lease_seconds", settings.lease.toSeconds()).put("renewed", Instant.now().toString()));
    nodes.put(run.mark(), "durable=true", new Http.Body(mark, null));
  }

  /** A full disk refuses the mark, and must not end the lease. Memory still takes a pulse. */
  private void renew() {
    try {
      try {
        mark(conf);
      } catch (IOException e) {
        if (!(e.getCause() instanceof Http.Refusal refusal && refusal.full())) {
          throw e;
        }
        nodes.put(run.pulse(), "level=memory", Http.Body.NONE);
      }
    } catch (IOException | RuntimeException e) {
      LOG.warn("Cannot renew the lease on {}", run.outputs(), e);
    }
  }

  /** By its first shuffle the application has an id, for "blockd spark ls" to show. */
  @Override
  public void registerShuffle(int shuffleId) {
    if (!shuffled.getAndSet(true)) {
      heart.execute(this::renew);
    }
  }

  @Override
  public void removeShuffle(int shuffleId, boolean blocking) {
    if (blocking) {
      delete(run.outputs(shuffleId));
    } else {
      cleaner.execute(() -> delete(run.outputs(shuffleId)));
    }
    local.removeShuffle(shuffleId, blocking);
  }

  private boolean delete(String prefix) {
    try {
      nodes.deletePrefix(prefix);
      return true;
    } catch (IOException e) {
      LOG.warn("{}. The daemon will, once the application has ended.", e.getMessage());
      return false;
    }
  }

  /** The mark goes last, so that whatever is left behind falls to the lease. */
  @Override
  public void cleanupApplication() {
    cleaner.shutdownNow();
    heart.shutdown();
    try (nodes) {
      heart.awaitTermination(settings.timeout.toMillis(), TimeUnit.MILLISECONDS); // or a late beat would mark it again
      if (conf != null && delete(run.outputs())) {
        delete(run.mark());
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    heart.shutdownNow();
    local.cleanupApplication();
  }

  @Override
  public boolean supportsReliableStorage() {
    return true;
  }
}
