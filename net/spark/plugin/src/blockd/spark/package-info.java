/**
 * Has Spark keep its map outputs in blockd, where they outlive the executors that wrote them.
 * docs/spark.md is the user's guide, and the Go package net/spark/internal/runs states the format.
 *
 * <p>Spark keeps its own writers and its own reader. The plugin adds four things:
 *
 * <ul>
 *   <li>{@code Driver} marks a run, keeps its lease, and deletes the shuffles that Spark drops.
 *   <li>{@code UploadingWriter} puts a finished map's file as one block, by HTTP.
 *   <li>Its map status names a node of blockd and not the executor, so Spark does not take the
 *       output for lost when the executor is.
 *   <li>{@code Fetcher} reads from the Spark port of that node, or of any other.
 * </ul>
 *
 * <p>One jar serves Spark 3.5 and 4, on Scala 2.12 and 2.13, so it calls only what is the same in
 * all of them. Most of that is internal to Spark, and {@code Fit} checks it at start-up.
 */
package blockd.spark;
