package blockd.spark;

import java.io.IOException;
import java.util.List;
import org.apache.spark.SparkConf;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * What the driver does before Spark makes its schedulers. {@link Driver} would be too late: by then
 * executors are starting, and the first to ask for the settings fixes them for all.
 */
final class Startup {
  private static final Logger LOG = LoggerFactory.getLogger(Startup.class);
  private static final String TRACKING = "spark.dynamicAllocation.shuffleTracking.enabled";
  private static final int SPARKS_ATTEMPTS = 4;

  private Startup() {}

  /** Names the run, and sees that blockd can be used. */
  static void prepare(Settings settings) {
    Run run = Run.begin(settings.conf);
    try (Nodes nodes = new Nodes(settings); Connections connections = new Connections(settings, run)) {
      List<Node> live = nodes.inTurn();
      connections.toFirstOf(live); // a wrong secret would otherwise show after the first stage, as lost data
      changeDefaults(settings.conf, live.size());
    } catch (IOException e) {
      throw Settings.wrong("cannot use %s: %s", Settings.SERVERS, e.getMessage());
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      throw new IllegalStateException(e);
    }
    warn(settings);
  }

  /** These assume that outputs lie on the executors. */
  private static void changeDefaults(SparkConf conf, int nodes) {
    conf.setIfMissing(TRACKING, "false");
    conf.setIfMissing("spark.storage.decommission.shuffleBlocks.enabled", "false");
    // A stage may learn of lost outputs one node at a time, and spends an attempt on each.
    conf.setIfMissing("spark.stage.maxConsecutiveAttempts", String.valueOf(SPARKS_ATTEMPTS + nodes));
  }

  private static void warn(Settings settings) {
    SparkConf conf = settings.conf;
    if (conf.getBoolean(TRACKING, false) && conf.getBoolean("spark.dynamicAllocation.enabled", false)) {
      LOG.warn("{} keeps idle executors, although blockd has their outputs: set it to false", TRACKING);
    }
    boolean encrypts = List.of("spark.network.crypto.enabled", "spark.ssl.rpc.enabled", "spark.authenticate.enableSaslEncryption")
        .stream().anyMatch(setting -> conf.getBoolean(setting, false));
    boolean plain = settings.servers.stream().anyMatch(url -> url.getScheme().equals("http"));
    if (encrypts && plain && !conf.getBoolean("spark.io.encryption.enabled", false)) {
      LOG.warn("Spark encrypts its traffic, but outputs reach blockd in the clear: use https in {}", Settings.SERVERS);
    }
  }
}
