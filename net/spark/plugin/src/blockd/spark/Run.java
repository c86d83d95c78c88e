package blockd.spark;

import java.security.SecureRandom;
import java.util.HexFormat;
import java.util.Map;
import org.apache.spark.SparkConf;

/** One life of a driver, and the ids of its blocks. Spark's own ids of applications can repeat. */
record Run(String name) {
  /** The version of the marks, of the outputs and of the daemon's description of itself. */
  static final int FORMAT = 1;

  private static final String KEY = "blockd.run";

  static Run random() {
    byte[] random = new byte[16];
    new SecureRandom().nextBytes(random);
    return new Run("blockd-" + HexFormat.of().formatHex(random));
  }

  /** Returns what the driver hands to Spark, for {@link #of} to find on the executors. */
  Map<String, String> forExecutors() {
    return Map.of(KEY, name);
  }

  static Run of(SparkConf conf) {
    return new Run(conf.get("spark.shuffle.plugin.__config__." + KEY));
  }

  String mark() {
    return "spark/runs/" + name;
  }

  String pulse() {
    return mark() + "/pulse";
  }

  String outputs() {
    return "spark/" + name + "/";
  }

  String outputs(int shuffle) {
    return outputs() + shuffle + "/";
  }
}
