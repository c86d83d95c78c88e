package blockd.spark;

import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.shuffle.api.ShuffleDriverComponents;
import org.apache.spark.shuffle.api.ShuffleExecutorComponents;
import org.apache.spark.shuffle.sort.io.LocalDiskShuffleDataIO;

/** The value of {@code spark.shuffle.sort.io.plugin.class}. Map tasks still write to local disk first. */
public final class ShuffleDataIO implements org.apache.spark.shuffle.api.ShuffleDataIO {
  private final LocalDiskShuffleDataIO local;

  /** Fails if the plugin does not fit this Spark or its settings. */
  public ShuffleDataIO(SparkConf conf) {
    Fit.check(conf);
    local = new LocalDiskShuffleDataIO(conf);
  }

  @Override
  public ShuffleExecutorComponents executor() {
    return local.executor();
  }

  @Override
  public ShuffleDriverComponents driver() {
    return new Driver(new Settings(SparkEnv.get().conf()), local.driver());
  }
}
