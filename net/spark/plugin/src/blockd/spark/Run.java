package blockd.spark;

import java.security.SecureRandom;
import java.util.HexFormat;
import org.apache.spark.SparkConf;

/** One life of a driver, and the ids of its blocks. Spark's own ids of applications can repeat. */
record Run(String name) {
  /** The version of the marks, of the outputs and of the daemon's description of itself. */
  static final int FORMAT = 1;

  private static final String SETTING = "spark.shuffle.plugin.__config__.blockd.run";

  /** Writes a new name into the driver's settings, which the executors get too. */
  static Run begin(SparkConf conf) {
    byte[] random = new byte[16];
    new SecureRandom().nextBytes(random);
    return of(conf.set(SETTING, "blockd-" + HexFormat.of().formatHex(random)));
  }

  static Run of(SparkConf conf) {
    return new Run(conf.get(SETTING));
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
