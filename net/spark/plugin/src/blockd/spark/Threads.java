package blockd.spark;

import java.util.concurrent.ScheduledThreadPoolExecutor;
import org.apache.spark.network.util.NettyUtils;

final class Threads {
  private Threads() {}

  /** Returns a scheduler whose threads do not keep the JVM alive. */
  static ScheduledThreadPoolExecutor scheduler(String name, int threads) {
    ScheduledThreadPoolExecutor scheduler = new ScheduledThreadPoolExecutor(threads, NettyUtils.createThreadFactory(name));
    scheduler.setRemoveOnCancelPolicy(true);
    return scheduler;
  }
}
