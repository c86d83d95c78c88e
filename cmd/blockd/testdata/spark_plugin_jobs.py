"""Jobs for Spark with the plugin. They are run as those of spark_jobs.py are."""

import concurrent.futures
import glob
import operator
import os
import shutil
import signal
import tempfile
import time
import urllib.request

from pyspark import SparkConf, SparkContext, TaskContext
from pyspark.sql import SparkSession

from spark_jobs import EXPECTED, REDUCERS, ask, dependency, executors, files, kill_executors, main, source, start, wait

MAPS = 9  # so that a request to one of three nodes has several blocks


class Shuffle:
    """Records that pass through a shuffle. Each map task first calls before."""

    def __init__(self, sc, before=lambda task: None):
        rdd, self.runs = source(sc, MAPS)

        def hold(records):
            before(TaskContext.get())
            return records

        self.rdd = rdd.mapPartitions(hold).partitionBy(REDUCERS, operator.index)
        self.id = dependency(self.rdd).shuffleId()

    def write(self):
        """Runs the maps, and reads nothing."""
        stage = self.rdd.context._jsc.sc().submitMapStage(dependency(self.rdd))
        wait("the maps have run", stage.isCompleted)
        assert stage.value().get().isSuccess(), stage.value().toString()
        return self

    def check(self, least=MAPS, most=MAPS):
        assert sorted(self.rdd.collect()) == EXPECTED
        assert least <= self.runs() <= most, f"{self.runs()} map tasks have run"


def finished_tasks(sc):
    tracker = sc.statusTracker()
    return sum(tracker.getStageInfo(stage).numCompletedTasks for stage in tracker.getActiveStageIds())


def losses(conf):
    """Both executors die with their files, after one stage of maps and inside another. So does a node."""
    sc = start(conf)
    done = Shuffle(sc).write()
    gate = tempfile.mkdtemp() + "/open"

    def last_waits(task):
        while task.partitionId() == MAPS - 1 and not os.path.exists(gate):
            time.sleep(0.1)

    under_way = Shuffle(sc, last_waits)
    wait("the first stage is over", lambda: not sc.statusTracker().getActiveStageIds())
    with concurrent.futures.ThreadPoolExecutor() as threads:
        writing = threads.submit(under_way.write)
        try:
            wait("all maps but one have finished", lambda: finished_tasks(sc) == MAPS - 1 and under_way.runs() == MAPS)
            assert not files("shuffle_*"), files("shuffle_*")
            directories = glob.glob(os.environ["SPARK_LOCAL_DIRS"] + "/*/executor-*/blockmgr-*")
            assert len(directories) == 2, directories
            kill_executors(sc)
            for directory in directories:
                shutil.rmtree(directory, ignore_errors=True)
            ask("kill a node")
        finally:
            open(gate, "w").close()
        writing.result()
    done.check()
    under_way.check(MAPS + 1, MAPS + 1)
    Shuffle(sc).check()
    sc.stop()


def outage(conf):
    """The maps run while one of two nodes is down, and the reducers while the other is."""
    sc = SparkContext(conf=conf)
    shuffle = Shuffle(sc).write()
    ask("swap the nodes")
    shuffle.check()
    sc.stop()


def faults(conf):
    """What can happen to nodes and to outputs."""
    sc = SparkContext(conf=conf)
    holed = Shuffle(sc).write()
    ask("delete an output", holed.id)
    holed.check(MAPS + 1, MAPS + MAPS // 2)  # one node's share

    emptied = Shuffle(sc).write()
    ask("delete all outputs", emptied.id)
    emptied.check(2 * MAPS, 3 * MAPS)  # what a node took anew goes too, when its old outputs are missed
    assert sc._jsc.sc().dagScheduler().maxConsecutiveStageAttempts() == 4 + 3
    emptied.rdd.cleanShuffleDependencies(blocking=True)
    ask("see no outputs", emptied.id)

    first = Shuffle(sc).write()
    interrupted = Shuffle(sc).write()
    ask("hide an output", interrupted.id)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        reading = threads.submit(interrupted.check)
        ask("bring it back")
        reading.result()

    time.sleep(17)  # until the plugin trusts all nodes again
    first.check()
    ask("freeze a node")
    first.check()
    second = Shuffle(sc)
    second.check()
    ask("thaw it, and restart another")
    first.check()
    second.check()

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for page in "/environment/", f"/api/v1/applications/{sc.applicationId}/environment":
        text = direct.open(sc.uiWebUrl + page).read().decode()
        assert "spark.blockd.token" in text and conf.get("spark.blockd.token") not in text
    sc.stop()


def queries(conf):
    """Each of Spark's three writers, and each way to read."""
    spark = SparkSession(SparkContext(conf=conf))
    sums = "select id % 10 as k, sum(id) from range(0, 1000, 1, 4) group by k"
    expected = [(k, sum(range(k, 1000, 10))) for k in range(10)]

    def run(sql, plan=""):
        query = spark.sql(sql)
        rows = list(map(tuple, query.collect()))
        assert plan in query._jdf.queryExecution().executedPlan().toString()
        return rows

    assert sorted(run(sums, "coalesced")) == expected
    assert run("select id % 10 as k, count(*) from range(0, 1000, 1, 4) where hash(id) is null or id * id = 2 group by k") == []
    assert run("select id * 7 % 1000 as v from range(0, 1000, 1, 4) order by v") == [(v,) for v in range(1000)]
    for name, value in {
        "shuffle.partitions": 201,  # one more than the writer that does not sort takes
        "autoBroadcastJoinThreshold": -1,
        "adaptive.skewJoin.skewedPartitionThresholdInBytes": "10k",
        "adaptive.advisoryPartitionSizeInBytes": "10k",
    }.items():
        spark.conf.set("spark.sql." + name, value)
    skewed = "select id, if(id % 10 = 0, id % 1000, 0) as k from range(0, 50000, 1, 4)"
    joined = run(f"select count(*), sum(a.id), sum(b.id) from ({skewed}) a join range(0, 1000, 1, 2) b on a.k = b.id", "skew=true")
    assert joined == [(50000, sum(range(50000)), sum(i % 1000 for i in range(0, 50000, 10)))]
    assert spark.sparkContext._jsc.parallelize(list("abcab"), 2).distinct().count() == 3  # combines in the map
    ask("see batches")
    spark.stop()

    conf.set("spark.io.encryption.enabled", "true").set("spark.network.crypto.enabled", "true")
    spark = SparkSession(SparkContext(conf=conf.set("spark.network.maxRemoteBlockSizeFetchToMem", "1")))
    assert sorted(run(sums)) == expected
    ask("see streams")

    try:
        spark.sql("select sha2(string(id), 512) from range(0, 400000, 1, 1)").repartition(2).write.format("noop").mode("append").save()
        raise AssertionError("the store has taken more than it holds")
    except Exception as e:
        assert "answers 507" in str(e) and "disk" in str(e), str(e)[:2000]

    ask("fill the store, and outwait the lease")
    os.killpg(0, signal.SIGKILL)


def refusals(conf):
    """Each of these must fail at start-up, and say what to change."""
    SparkContext._ensure_initialized(conf=conf)
    for changes, advice in [
        ({"spark.blockd.servers": " "}, "set spark.blockd.servers"),
        ({"spark.blockd.servers": "ftp://host"}, "looks like http://"),
        ({"spark.blockd.servers": "http://blockd_1:7070"}, "only letters, digits, dots and dashes"),
        ({"spark.blockd.servers": os.environ["ODD_NODE"]}, "has --advertise http://blockd_1:7070"),
        ({"spark.blockd.servers": conf.get("spark.blockd.servers") + "," + os.environ["ANOTHER"]}, "is in no cluster"),
        ({"spark.blockd.servers": os.environ["WITHOUT_SPARK"]}, "needs --spark-listen"),
        ({"spark.blockd.servers": os.environ["NOBODY"]}, "Connection refused"),
        ({"spark.blockd.server": "x"}, "spark.blockd.server is no setting"),
        ({"spark.blockd.replicas": "two"}, "a number from 1 to 64"),
        ({"spark.blockd.lease": "soon"}, "a time from 1s to 7d"),
        ({"spark.blockd.token": "wrong"}, "may modify spark/"),
        ({"spark.blockd.token": "two\nlines"}, "characters that no token has"),
        ({"spark.blockd.secret": "wrong"}, "has not taken spark.blockd.secret"),
        ({"spark.blockd.secret": ""}, "has a secret"),
        ({"spark.blockd.tls.ca": "/missing"}, "cannot read certificates"),
        ({"spark.redaction.regex": "password"}, "make spark.redaction.regex match"),
        ({"spark.shuffle.manager": "sort"}, "set spark.shuffle.manager=blockd.spark.ShuffleManager"),
        ({"spark.shuffle.sort.io.plugin.class": "org.apache.spark.shuffle.sort.io.LocalDiskShuffleDataIO"}, "=blockd.spark.ShuffleDataIO"),
        ({"spark.shuffle.service.enabled": "true"}, "set spark.shuffle.service.enabled=false"),
        ({"spark.shuffle.push.enabled": "true"}, "set spark.shuffle.push.enabled=false"),
        ({"spark.shuffle.useOldFetchProtocol": "true"}, "set spark.shuffle.useOldFetchProtocol=false"),
    ]:
        refused(SparkConf(False).setAll(conf.getAll()).setAll(changes.items()), advice)


def refused(conf, advice):
    try:
        SparkContext(conf=conf).stop()
    except Exception as e:
        assert advice in str(e), str(e)[:3000]
    else:
        raise AssertionError("Spark has started, and not said: " + advice)


def misfit(conf):
    refused(conf, "this is Spark 3.4.4: use Spark 3.5 or 4")


def large(conf):
    """One map writes over 2 GiB for its first reducer, so its second begins beyond that.

    The daemon dies while the first part is on its way.
    """
    spark = SparkSession(SparkContext(conf=conf))
    rows = 2200
    wide = spark.sql(f"select id, repeat(char(65 + id % 26), 1000000) as text from range(0, {rows}, 1, 1)")
    moved = wide.repartitionByRange(2, (wide.id >= rows - 10))
    query = moved.selectExpr("count(*)", "sum(if(text = repeat(char(65 + id % 26), 1000000), id, 0))")
    with concurrent.futures.ThreadPoolExecutor() as threads:
        total = threads.submit(query.collect)
        wait("the fetch is under way", lambda: any(os.path.getsize(f) > 20 << 20 for f in files("temp_local_*")))
        ask("kill and restart the daemon")
    assert tuple(total.result()[0]) == (rows, sum(range(rows))), total.result()
    spark.stop()


def workers(conf):
    """On a real master with two workers: speculation, a lost worker, and dynamic allocation."""
    sc = start(conf)

    def straggles(task):
        if task.partitionId() == 0 and task.attemptNumber() == 0:
            time.sleep(600)

    shuffle = Shuffle(sc, straggles).write()
    runs = shuffle.runs()
    assert runs > MAPS
    os.killpg(int(os.environ["SECOND_WORKER"]), signal.SIGKILL)
    wait("all executors are released", lambda: not executors(sc))
    shuffle.check(runs, runs)
    sc.stop()


if __name__ == "__main__":
    main(globals())
