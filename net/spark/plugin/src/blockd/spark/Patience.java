package blockd.spark;

import java.time.Duration;

/** Bounds the time for which one call goes on trying. */
final class Patience {
  private final Duration limit;
  private Long firstFailure;

  Patience(Duration limit) {
    this.limit = limit;
  }

  /** Is called after each failure. The time runs from the first, so a long transfer is tried again too. */
  synchronized boolean over() {
    long now = System.nanoTime();
    if (firstFailure == null) {
      firstFailure = now;
    }
    return now - firstFailure >= limit.toNanos();
  }

  /** Is called when the call has made progress. */
  synchronized void renew() {
    firstFailure = null;
  }
}
