package blockd.spark;

import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.apache.spark.shuffle.IndexShuffleBlockResolver;

/** What one attempt of a map task has written. Spark numbers the attempts, so no two share an id. */
record MapOutput(Run run, int shuffle, long map, IndexShuffleBlockResolver files) {
  private static final byte[] MAGIC = "BSO".getBytes(StandardCharsets.US_ASCII);

  /**
   * Puts the index and the data as one block, and returns the node that took it. No reducer asks
   * for an empty partition, so an output without bytes needs no block.
   */
  Node upload(Nodes nodes, long[] lengths) throws IOException {
    long size = Arrays.stream(lengths).sum();
    if (size == 0) {
      return nodes.any();
    }
    File data = files.getDataFile(shuffle, map);
    if (data.length() != size) {
      throw new IOException("%s has %d bytes, and its partitions %d".formatted(data, data.length(), size));
    }
    // From "disk", a block leaves by sendfile, and outlives a daemon that is killed before it syncs.
    return nodes.put(run.outputs(shuffle) + map, "level=disk", new Http.Body(index(lengths), data));
  }

  private static byte[] index(long[] lengths) {
    ByteBuffer index = ByteBuffer.allocate(Long.BYTES * (lengths.length + 2));
    index.put(MAGIC).put((byte) Run.FORMAT).putInt(lengths.length).putLong(0);
    long end = 0;
    for (long length : lengths) {
      end += length;
      index.putLong(end);
    }
    return index.array();
  }

  void deleteLocalFiles() {
    files.removeDataByMap(shuffle, map);
  }
}
