"""Jobs for unmodified Spark, which the tests with the build tag "spark" run.

usage: spark_jobs.py JOB NAME=VALUE...

A job checks its own results. For what only the test can do, it prints a line
"ask: WHAT: ABOUT" and waits for a line in reply.
"""

import glob
import operator
import os
import random
import signal
import sys
import tempfile
import time

from pyspark import SparkConf, SparkContext, StorageLevel
from pyspark.sql import SparkSession

MAPS, REDUCERS, RECORDS = 4, 2, 400


def ask(what, about=""):
    print(f"ask: {what}: {about}", flush=True)
    sys.stdin.readline()


def wait(what, holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, "gave up waiting until " + what
        time.sleep(0.1)


def files(pattern):
    return glob.glob(os.environ["SPARK_LOCAL_DIRS"] + "/**/" + pattern, recursive=True)


def executors(sc):
    """Returns the ids of the executors that are up."""
    managers = sc._jsc.sc().env().blockManager().master().getStorageStatus()
    return {m.blockManagerId().executorId() for m in managers} - {"driver"}


def start(conf):
    sc = SparkContext(conf=conf)
    wait("two executors are up", lambda: len(executors(sc)) == 2)
    return sc


def kill_executors(sc):
    """Kills this job's executors, which are children of its JVM, and waits for new ones."""
    old = executors(sc)
    children = [pid for path in glob.glob(f"/proc/{sc._gateway.proc.pid}/task/*") for pid in read(path + "/children").split()]
    pids = [int(pid) for pid in children if "CoarseGrainedExecutorBackend" in read(f"/proc/{pid}/cmdline")]
    assert len(pids) == 2, pids
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    wait("two new executors are up", lambda: len(executors(sc) - old) == 2)


def read(path):
    try:
        with open(path) as f:
            return f.read()
    except (FileNotFoundError, ProcessLookupError):  # a thread has ended
        return ""


def record(i):
    """One reducer gets blocks large enough for sendfile, and the other small ones."""
    return i, random.Random(i).randbytes(2000 if i % REDUCERS else 20)


EXPECTED = [record(i) for i in range(RECORDS)]


def source(sc, maps=MAPS):
    """Returns the records, and a function that counts how many tasks have made them."""
    marks = tempfile.mkdtemp()

    def make(numbers):
        os.close(tempfile.mkstemp(dir=marks)[0])
        return map(record, numbers)

    return sc.parallelize(range(RECORDS), maps).mapPartitions(make), lambda: len(os.listdir(marks))


def shuffled(sc):
    rdd, runs = source(sc)
    return rdd.partitionBy(REDUCERS, operator.index), runs


def check(rdd, runs):
    assert sorted(rdd.collect()) == EXPECTED
    assert runs() == MAPS, f"{runs()} map tasks have run"


def shuffle(conf):
    """A shuffle between two live executors."""
    sc = start(conf)
    check(*shuffled(sc))
    sc.stop()


def released(conf):
    """With dynamic allocation, a shuffle is read after its writers have been let go."""
    sc = SparkContext(conf=conf)
    rdd, runs = shuffled(sc)
    check(rdd, runs)
    wait("all executors are released", lambda: not executors(sc))
    check(rdd, runs)
    sc.stop()


def dependency(rdd):
    """Returns the shuffle that a PySpark RDD reads."""
    parent = rdd._jrdd.rdd()
    while "Shuffled" not in parent.getClass().getName():
        parent = parent.dependencies().head().rdd()
    return parent.dependencies().head()


def losses(conf):
    """All that needs the writers dead, so that they die only once."""
    sc = start(conf)
    kept, kept_runs = shuffled(sc)
    damaged, _ = shuffled(sc)
    cached, cached_runs = source(sc)
    for rdd in kept, damaged, cached.persist(StorageLevel.DISK_ONLY):
        assert rdd.count() == RECORDS

    sql = SparkSession(sc).sql("select id % 10 as k, sum(id) as total from range(0, 1000, 1, 4) group by k")
    assert sorted(map(tuple, sql.collect())) == [(k, sum(range(k, 1000, 10))) for k in range(10)]
    ask("batches")

    kill_executors(sc)
    ask("kill")
    check(kept, kept_runs)
    ask("kill during a fetch")
    check(kept, kept_runs)
    check(cached, cached_runs)

    assert len(files("rdd_*")) == MAPS
    cached.unpersist(blocking=True)
    wait("the cached blocks are deleted", lambda: not files("rdd_*"))

    outputs = f"shuffle_{dependency(kept).shuffleId()}_*_0.[di]*"
    assert len(files(outputs)) == 2 * MAPS
    kept.cleanShuffleDependencies(blocking=True)
    wait("the shuffle files are deleted", lambda: not files(outputs))

    for path in files(f"shuffle_{dependency(damaged).shuffleId()}_*.data"):
        with open(path, "r+b") as f:
            f.write(b"?" * os.path.getsize(path))
    assert sorted(damaged.collect()) == EXPECTED  # from maps that ran again
    sc.stop()


def refusals(conf):
    """Spark's own client class, with settings that must not get a connection."""
    SparkContext._ensure_initialized(conf=conf)
    spark = SparkContext._jvm.org.apache.spark
    dirs = SparkContext._gateway.new_array(SparkContext._jvm.String, 1)
    dirs[0] = os.environ["SPARK_LOCAL_DIRS"]

    def registers(**settings):
        jconf = spark.SparkConf(True).set("spark.shuffle.io.connectionTimeout", "10s")
        for name, value in settings.items():
            jconf.set("spark." + name.replace("_", "."), value)
        secrets = spark.network.sasl.ShuffleSecretManager()
        secrets.registerApp("app", jconf.get("spark.authenticate.secret"))
        values = SparkContext._jvm.java.util.HashMap()
        for pair in jconf.getAll():
            values.put(pair._1(), pair._2())
        transport = spark.network.util.TransportConf("shuffle", spark.network.util.MapConfigProvider(values))
        client = spark.network.shuffle.ExternalBlockStoreClient(transport, secrets, jconf.get("spark.authenticate") == "true", 10000)
        client.init("app")
        try:
            info = spark.network.shuffle.protocol.ExecutorShuffleInfo(dirs, 64, "sort")
            client.registerWithShuffleServer("127.0.0.1", int(jconf.get("spark.shuffle.service.port")), "1", info)
            return True
        except Exception as e:
            print(settings, "was refused:", str(e)[:300], file=sys.stderr)
            return False
        finally:
            client.close()

    assert registers()
    assert registers(network_crypto_enabled="true")
    assert not registers(authenticate="false")
    assert not registers(authenticate_secret="wrong")
    assert not registers(authenticate_secret="wrong", network_crypto_enabled="true")
    assert not registers(authenticate_enableSaslEncryption="true")
    assert not registers(network_crypto_enabled="true", network_crypto_cipher="AES/GCM/NoPadding")


def main(jobs):
    jobs[sys.argv[1]](SparkConf().setAppName(sys.argv[1]).setAll(arg.split("=", 1) for arg in sys.argv[2:]))


if __name__ == "__main__":
    main(globals())
