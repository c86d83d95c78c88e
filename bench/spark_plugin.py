"""The jobs of the suite spark-plugin. It prints their figures as JSON.

usage: spark_plugin.py ROWS PIECES NAME=VALUE...
"""

import concurrent.futures
import glob
import json
import os
import shutil
import signal
import sys
import time

from pyspark import SparkConf, SparkContext
from pyspark.sql import Observation, SparkSession
from pyspark.sql import functions as f

ROWS, PIECES = map(int, sys.argv[1:3])
conf = SparkConf().setAll(arg.split("=", 1) for arg in sys.argv[3:])
sc = SparkContext(conf=conf)
spark = SparkSession(sc)


def table(rows, pieces, name):
    """Rows of 200 bytes that do not compress."""
    columns = [f"xxhash64(id, '{name}{i}') as {name}{i}" for i in range(24)]
    return spark.range(0, rows, 1, pieces).selectExpr("xxhash64(id) as key", *columns)


def consume(frame, rows):
    seen = Observation()
    frame.observe(seen, f.count(f.lit(1)).alias("rows")).write.format("noop").mode("append").save()
    assert seen.get["rows"] == rows, seen.get


def sort(rows, pieces):
    consume(table(rows, pieces, "a").orderBy("key"), rows)


def join(rows, pieces):
    consume(table(rows // 2, pieces, "a").join(table(rows // 2, pieces, "b"), "key"), rows // 2)


def loss(rows, pieces):
    """A sort that loses an executor and its files when four fifths of the reducers have finished."""
    tracker = sc.statusTracker()
    written = shuffled()
    with concurrent.futures.ThreadPoolExecutor() as threads:
        job = threads.submit(sort, rows, pieces)
        while not job.done():
            time.sleep(0.2)
            stages = [(stage, tracker.getStageInfo(stage)) for stage in tracker.getActiveStageIds()]
            jobs = [tracker.getJobInfo(job).stageIds for job in tracker.getActiveJobsIds()]
            reducing = {max(ids) for ids in jobs if len(ids) > 1}
            if any(stage in reducing and info.numCompletedTasks >= pieces * 4 // 5 for stage, info in stages):
                lose_an_executor()
                return job.result()
        job.result()
        raise AssertionError(f"the sort of {shuffled() - written} bytes ended before an executor could be killed")


def lose_an_executor():
    """The executors are children of this job's JVM, and each has its directory in its environment."""
    for path in glob.glob(f"/proc/{sc._gateway.proc.pid}/task/*/children"):
        try:
            children = read(path).split()
        except FileNotFoundError:  # a thread has ended
            continue
        for pid in children:
            if "CoarseGrainedExecutorBackend" in read(f"/proc/{pid}/cmdline"):
                environment = dict(entry.split("=", 1) for entry in read(f"/proc/{pid}/environ").split("\0") if entry)
                directories = glob.glob(environment["SPARK_EXECUTOR_DIRS"] + "/blockmgr-*")
                os.kill(int(pid), signal.SIGKILL)
                for directory in directories:
                    shutil.rmtree(directory, ignore_errors=True)
                return
    raise AssertionError("no executor runs")


def read(path):
    with open(path) as file:
        return file.read()


def shuffled():
    executors = sc._jsc.sc().statusStore().executorList(False)
    return sum(executors.apply(i).totalShuffleWrite() for i in range(executors.size()))


def run(job, rows, pieces):
    spark.conf.set("spark.sql.shuffle.partitions", pieces)
    began = time.monotonic()
    job(rows, pieces)
    return time.monotonic() - began


for warm_up in sort, join:
    run(warm_up, ROWS // 50, PIECES // 10 + 2)
figures = {}
for timed in sort, join, loss:
    before = shuffled()
    figures[timed.__name__ + "-s"] = run(timed, ROWS, PIECES)
    figures[timed.__name__ + "-GB"] = (shuffled() - before) / 1e9
print(json.dumps(figures))
sc.stop()
