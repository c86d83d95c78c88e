package blockd.spark;

import java.io.IOException;
import org.apache.spark.network.buffer.ManagedBuffer;
import org.apache.spark.network.shuffle.BlockFetchingListener;
import org.apache.spark.network.shuffle.BlockStoreClient;
import org.apache.spark.network.shuffle.BlockTransferListener;
import org.apache.spark.network.shuffle.DownloadFileManager;
import org.apache.spark.network.shuffle.OneForOneBlockFetcher;
import org.apache.spark.network.shuffle.RetryingBlockTransferor;
import org.apache.spark.network.shuffle.checksum.Cause;

/**
 * Fetches from the node that took an output or, if that fails, from any other.
 *
 * <p>Every new try must be left to {@link RetryingBlockTransferor}. When one block fails, Spark
 * reports the rest of the request as failed and may yet deliver them. That class passes on each block
 * once. Fetching them again without it would count their rows twice, and nothing would say so.
 */
final class Fetcher extends BlockStoreClient {
  private final Settings settings;
  private final Run run;
  private final Nodes nodes;
  private final Connections connections;

  Fetcher(Settings settings, Run run, Nodes nodes) {
    this.settings = settings;
    this.run = run;
    this.nodes = nodes;
    connections = new Connections(settings, run);
  }

  @Override
  public void fetchBlocks(String host, int port, String execId, String[] blockIds,
      BlockFetchingListener listener, DownloadFileManager files) {
    new RetryingBlockTransferor(connections.conf, new Request(execId, files), blockIds, listener).start();
  }

  /** The tries for one request. Only an I/O error leads to another. */
  private final class Request implements RetryingBlockTransferor.BlockTransferStarter {
    private final String execId;
    private final DownloadFileManager files;
    private final Patience patience = new Patience(settings.patience);
    private volatile Throwable failure;

    Request(String execId, DownloadFileManager files) {
      this.execId = execId;
      this.files = files;
    }

    @Override
    public void createAndStart(String[] blockIds, BlockTransferListener listener) throws IOException, InterruptedException {
      if (failure != null && patience.over()) { // with the failure as its cause, it would be tried again
        throw new IllegalStateException("no node of blockd has sent the blocks in " + settings.patience.toSeconds()
            + " s, and the nodes' logs may say why. The last try ended with " + failure);
      }
      Connections.Link link;
      try { // nothing has been asked of a node that cannot be reached, so the next is safe to try at once
        link = connections.toFirstOf(nodes.beginningWith(execId));
      } catch (IOException e) {
        failure = e;
        throw e;
      }
      new OneForOneBlockFetcher(link.client(), run.name(), execId, blockIds, watching(link.node(), listener), connections.conf, files).start();
    }

    private BlockFetchingListener watching(Node node, BlockTransferListener transferor) {
      BlockFetchingListener listener = (BlockFetchingListener) transferor;
      return new BlockFetchingListener() {
        @Override
        public void onBlockFetchSuccess(String blockId, ManagedBuffer data) {
          patience.renew();
          listener.onBlockFetchSuccess(blockId, data);
        }

        @Override
        public void onBlockFetchFailure(String blockId, Throwable cause) {
          failure = cause;
          if (cause instanceof IOException) {
            node.fail();
          }
          listener.onBlockFetchFailure(blockId, cause);
        }
      };
    }
  }

  /** The map's own checksums went with its files. blockd checks its own. */
  @Override
  public Cause diagnoseCorruption(String host, int port, String execId, int shuffleId, long mapId, int reduceId,
      long checksum, String algorithm) {
    return Cause.UNKNOWN_ISSUE;
  }

  @Override
  public void close() {
    connections.close();
  }
}
