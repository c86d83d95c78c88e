package blockd.spark;

import java.io.IOException;
import org.apache.spark.scheduler.MapStatus;
import org.apache.spark.shuffle.ShuffleWriteMetricsReporter;
import org.apache.spark.shuffle.ShuffleWriter;
import scala.Option;
import scala.Product2;
import scala.collection.Iterator;

/** Lets one of Spark's writers make its file, and then moves that to blockd. */
final class UploadingWriter<K, V> extends ShuffleWriter<K, V> {
  private final ShuffleWriter<K, V> local;
  private final MapOutput output;
  private final Nodes nodes;
  private final ShuffleWriteMetricsReporter metrics;
  private Node holder;

  UploadingWriter(ShuffleWriter<K, V> local, MapOutput output, Nodes nodes, ShuffleWriteMetricsReporter metrics) {
    this.local = local;
    this.output = output;
    this.nodes = nodes;
    this.metrics = metrics;
  }

  @Override
  public void write(Iterator<Product2<K, V>> records) throws IOException {
    local.write(records);
    long began = System.nanoTime();
    try {
      holder = output.upload(nodes, local.getPartitionLengths());
    } finally {
      output.deleteLocalFiles();
      metrics.incWriteTime(System.nanoTime() - began);
    }
  }

  @Override
  public Option<MapStatus> stop(boolean success) {
    Option<MapStatus> status = local.stop(success);
    if (status.isDefined()) {
      status.get().updateLocation(holder.location());
    }
    return status;
  }

  @Override
  public long[] getPartitionLengths() {
    return local.getPartitionLengths();
  }
}
