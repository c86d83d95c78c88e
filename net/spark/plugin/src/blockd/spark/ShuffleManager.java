package blockd.spark;

import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.TaskContext;
import org.apache.spark.shuffle.BaseShuffleHandle;
import org.apache.spark.shuffle.BlockStoreShuffleReader;
import org.apache.spark.shuffle.ShuffleHandle;
import org.apache.spark.shuffle.ShuffleReadMetricsReporter;
import org.apache.spark.shuffle.ShuffleReader;
import org.apache.spark.shuffle.ShuffleWriteMetricsReporter;
import org.apache.spark.shuffle.ShuffleWriter;
import org.apache.spark.shuffle.sort.SortShuffleManager;

/**
 * The value of {@code spark.shuffle.manager}. It extends Spark's own, because with any other kind
 * of manager SQL copies every row.
 */
public final class ShuffleManager extends SortShuffleManager {
  private final Settings settings;
  private Session session;

  /** What the tasks of one executor share. */
  private record Session(Run run, Nodes nodes, Fetcher fetcher, RemoteBlockManager blocks) {}

  /** Fails if the plugin does not fit this Spark or its settings. */
  public ShuffleManager(SparkConf conf, boolean isDriver) {
    super(conf);
    Fit.check(conf);
    settings = new Settings(conf);
    if (isDriver) {
      Fit.checkDriver(conf);
      Startup.prepare(settings);
    }
  }

  /** The first task opens it: only then is there a block manager. */
  private synchronized Session session() {
    if (session == null) {
      Run run = Run.of(settings.conf);
      Nodes nodes = new Nodes(settings);
      Fetcher fetcher = new Fetcher(settings, run, nodes);
      session = new Session(run, nodes, fetcher, RemoteBlockManager.of(SparkEnv.get().blockManager(), fetcher));
    }
    return session;
  }

  @Override
  public <K, V> ShuffleWriter<K, V> getWriter(
      ShuffleHandle handle, long mapId, TaskContext context, ShuffleWriteMetricsReporter metrics) {
    Session shared = session();
    MapOutput output = new MapOutput(shared.run(), handle.shuffleId(), mapId, shuffleBlockResolver());
    return new UploadingWriter<>(super.getWriter(handle, mapId, context, metrics), output, shared.nodes(), metrics);
  }

  @Override
  public <K, C> ShuffleReader<K, C> getReader(
      ShuffleHandle handle, int startMap, int endMap, int startPartition, int endPartition,
      TaskContext context, ShuffleReadMetricsReporter metrics) {
    SparkEnv env = SparkEnv.get();
    @SuppressWarnings("unchecked") // registerShuffle makes no other kind
    BaseShuffleHandle<K, ?, C> shuffle = (BaseShuffleHandle<K, ?, C>) handle;
    return new BlockStoreShuffleReader<>(
        shuffle,
        env.mapOutputTracker().getMapSizesByExecutorId(handle.shuffleId(), startMap, endMap, startPartition, endPartition),
        context, metrics, env.serializerManager(), session().blocks(), env.mapOutputTracker(),
        canUseBatchFetch(startPartition, endPartition, context));
  }

  @Override
  public synchronized void stop() {
    if (session != null) {
      session.fetcher().close();
      session.nodes().close();
    }
    super.stop();
  }
}
