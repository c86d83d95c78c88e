package blockd.spark;

import java.util.List;
import java.util.regex.Pattern;
import org.apache.spark.MapOutputTracker;
import org.apache.spark.SparkConf;
import org.apache.spark.TaskContext;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.BlockStoreClient;
import org.apache.spark.network.shuffle.DownloadFileManager;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.serializer.SerializerManager;
import org.apache.spark.shuffle.BaseShuffleHandle;
import org.apache.spark.shuffle.BlockStoreShuffleReader;
import org.apache.spark.shuffle.ShuffleHandle;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.ShuffleWriteMetricsReporter;
import org.apache.spark.shuffle.sort.SortShuffleManager;
import org.apache.spark.storage.BlockManager;
import org.apache.spark.storage.BlockManagerId;

/** Refuses a Spark, or settings of Spark, with which a job would fail later or lose its outputs. */
final class Fit {
  private static final String VERSION = org.apache.spark.package$.MODULE$.SPARK_VERSION();

  /** A setting that must be off, and why. */
  private record Conflict(String setting, String reason) {}

  private static final List<Conflict> CONFLICTS = List.of(
      new Conflict("spark.shuffle.service.enabled", "blockd keeps the outputs itself"),
      new Conflict("spark.shuffle.push.enabled", "blockd does not merge outputs"),
      new Conflict("spark.shuffle.useOldFetchProtocol", "two attempts of a map would share a name"));

  private Fit() {}

  static void check(SparkConf conf) {
    if (!VERSION.startsWith("3.5.") && !VERSION.startsWith("4.")) {
      throw Settings.wrong("this is Spark %s: use Spark 3.5 or 4, or do without the plugin", VERSION);
    }
    try {
      findInternals();
    } catch (ReflectiveOperationException | LinkageError e) {
      throw Settings.wrong("Spark %s lacks %s: use a later plugin, or Spark 3.5 or 4.1", VERSION, e.getMessage());
    }
    require(conf, "spark.shuffle.manager", ShuffleManager.class);
    require(conf, "spark.shuffle.sort.io.plugin.class", ShuffleDataIO.class);
    for (Conflict conflict : CONFLICTS) {
      if (conf.getBoolean(conflict.setting(), false)) {
        throw Settings.wrong("set %s=false: %s", conflict.setting(), conflict.reason());
      }
    }
    for (String secret : List.of(Settings.TOKEN, Settings.SECRET)) {
      if (conf.contains(secret) && !Pattern.compile(conf.get("spark.redaction.regex", ".")).matcher(secret).find()) {
        throw Settings.wrong("Spark would show %1$s: make spark.redaction.regex match it, or use %1$s.file", secret);
      }
    }
  }

  /** Spark 3.5 makes an executor's shuffle manager before it has the application's jars. */
  static void checkDriver(SparkConf conf) {
    boolean local = conf.get("spark.master", "").matches("local(\\[.*)?");
    boolean besideSpark = Fit.class.getClassLoader() == SparkConf.class.getClassLoader();
    if (VERSION.startsWith("3.") && !local && !besideSpark && !conf.contains("spark.executor.extraClassPath")) {
      throw Settings.wrong("executors of Spark 3.5 cannot load it from --jars: "
          + "copy the jar to Spark's jars directory on every host, or set spark.executor.extraClassPath");
    }
  }

  private static void require(SparkConf conf, String setting, Class<?> ours) {
    if (!conf.get(setting, "").trim().equals(ours.getName())) {
      throw Settings.wrong("set %s=%s", setting, ours.getName());
    }
  }

  /** An override of a method that has changed would be passed over in silence. */
  private static void findInternals() throws ReflectiveOperationException {
    SortShuffleManager.class.getMethod("getWriter",
        ShuffleHandle.class, long.class, TaskContext.class, ShuffleWriteMetricsReporter.class);
    SortShuffleManager.class.getMethod("getReader",
        ShuffleHandle.class, int.class, int.class, int.class, int.class, TaskContext.class, ShuffleReadMetricsReporter.class);
    BlockStoreShuffleReader.class.getConstructor(
        BaseShuffleHandle.class, scala.collection.Iterator.class, TaskContext.class, ShuffleReadMetricsReporter.class,
        SerializerManager.class, BlockManager.class, MapOutputTracker.class, boolean.class);
    BlockStoreClient.class.getMethod("fetchBlocks",
        String.class, int.class, String.class, String[].class, BlockFetchingListener.class, DownloadFileManager.class);
    MapStatus.class.getMethod("updateLocation", BlockManagerId.class);
    for (String name : List.of("blockStoreClient", "blockManagerId", "diskBlockManager", "hostLocalDirManager")) {
      BlockManager.class.getMethod(name, RemoteBlockManager.class.getDeclaredMethod(name).getParameterTypes());
    }
  }
}
