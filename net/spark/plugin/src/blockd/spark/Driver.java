package blockd.spark;

import java.io.IOException;
import java.time.Instant;
import java.util.Map;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.spark.shuffle.api.ShuffleDriverComponents;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Marks a run as the plugin's, keeps its lease, and deletes what Spark has done with. */
final class Driver implements ShuffleDriverComponents {
  private static final Logger LOG = LoggerFactory.getLogger(Driver.class);
  private static final long LONGEST_BEAT_MILLIS = 10_000;

  private final Settings settings;
  private final ShuffleDriverComponents local;
  private final Run run;
  private final Nodes nodes;
  private final ScheduledExecutorService heart = Threads.scheduler("blockd-lease", 1);
  private final ScheduledExecutorService cleaner = Threads.scheduler("blockd-cleaner", 1);
  private final AtomicBoolean shuffled = new AtomicBoolean();
  private volatile boolean marked;

  /** The settings must be the context's own, which gain the application's id later. */
  Driver(Settings settings, ShuffleDriverComponents local) {
    this.settings = settings;
    this.local = local;
    run = Run.of(settings.conf);
    nodes = new Nodes(settings);
  }

  @Override
  public Map<String, String> initializeApplication() {
    try {
      mark();
    } catch (IOException e) {
      throw Settings.wrong("%s", e.getMessage());
    }
    marked = true;
    long beat = Math.min(settings.lease.toMillis() / 5, LONGEST_BEAT_MILLIS);
    heart.scheduleWithFixedDelay(this::renew, beat, beat, TimeUnit.MILLISECONDS);
    LOG.info("Keeping shuffle data in blockd, under {}", run.outputs());
    return local.initializeApplication();
  }

  private void mark() throws IOException {
    byte[] mark = Http.JSON.writeValueAsBytes(Http.JSON.createObjectNode()
        .put("version", Run.FORMAT).put("run", run.name()).put("app", settings.conf.get("spark.app.id", ""))
        .put("lease_seconds", settings.lease.toSeconds()).put("renewed", Instant.now().toString()));
    nodes.put(run.mark(), "durable=true", new Http.Body(mark, null));
  }

  /** A full disk refuses the mark, and must not end the lease. Memory still takes a pulse. */
  private void renew() {
    try {
      try {
        mark();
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
      if (marked && delete(run.outputs())) {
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
