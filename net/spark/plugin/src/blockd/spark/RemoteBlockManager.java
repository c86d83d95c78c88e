package blockd.spark;

import org.apache.spark.network.shuffle.BlockStoreClient;
import org.apache.spark.storage.BlockManager;
import org.apache.spark.storage.BlockManagerId;
import org.apache.spark.storage.DiskBlockManager;
import org.apache.spark.storage.HostLocalDirManager;
import org.objenesis.ObjenesisStd;
import scala.Option;

/**
 * Hands our client to Spark's reader, which takes one only from a block manager. These four methods
 * are all that the reader calls when no block is local.
 */
final class RemoteBlockManager extends BlockManager {
  private BlockManager real;
  private BlockStoreClient client;

  /** Never runs: it would start a second manager's threads and directories. */
  private RemoteBlockManager() {
    super(null, null, null, null, null, null, null, null, null, null, null);
  }

  static RemoteBlockManager of(BlockManager real, BlockStoreClient client) {
    RemoteBlockManager manager = new ObjenesisStd().newInstance(RemoteBlockManager.class);
    manager.real = real;
    manager.client = client;
    return manager;
  }

  @Override
  public BlockStoreClient blockStoreClient() {
    return client;
  }

  @Override
  public BlockManagerId blockManagerId() {
    return real.blockManagerId();
  }

  @Override
  public DiskBlockManager diskBlockManager() {
    return real.diskBlockManager();
  }

  @Override
  public Option<HostLocalDirManager> hostLocalDirManager() {
    return Option.empty();
  }
}
