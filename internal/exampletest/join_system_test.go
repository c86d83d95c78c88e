//go:build system

package exampletest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/blockd/blockd/internal/testkit/blocktest"
)

const joinMiB = 16

// The left side has over ten times the budget. One key has a fifth of its rows, so twice the
// budget, and the others thin out from the low keys to the high. Both sides have null keys
// and keys without a partner.
const joinTables = `
COPY (
	SELECT CASE WHEN i % 5 = 0 THEN -1 WHEN i % 1001 > 0 THEN (pow(hash(i) % 1000000 / 1e6, 3) * 2000000)::BIGINT END AS key,
		repeat(md5(i::VARCHAR), 4) || ',"' || i AS value
	FROM range(1300000) t(i)
) TO 'left.parquet' (ROW_GROUP_SIZE 8192);
COPY (
	SELECT CASE WHEN i % 997 > 0 THEN (i - 1) // 2 * 9 - 1 END AS key, 'right ' || i AS value FROM range(1, 500000) t(i)
) TO 'right.parquet' (ROW_GROUP_SIZE 8192);
COPY (FROM 'right.parquet' LIMIT 0) TO 'empty.parquet';
COPY (SELECT value, key FROM 'right.parquet' LIMIT 1) TO 'swapped.parquet';
SELECT sum(8 + strlen(value)), sum(8 + strlen(value)) FILTER (key = -1) FROM 'left.parquet';`

// joinDifference counts the rows that DuckDB's join has, and those in which the two differ.
const joinDifference = `
SELECT sum(want), count(*) FILTER (want != got) FROM (
	SELECT sum(want) AS want, sum(got) AS got FROM (
		SELECT key, l.value AS l, r.value AS r, 1 AS want, 0 AS got FROM 'left.parquet' l JOIN 'right.parquet' r USING (key)
		UNION ALL
		SELECT *, 0, 1 FROM read_csv('result.csv', auto_detect = false, escape = '"', columns = {key: BIGINT, l: VARCHAR, r: VARCHAR})
	) GROUP BY key, l, r
);`

// duckdb runs a script that ends by selecting two numbers.
func duckdb(t *testing.T, dir, script string) (a, b int64) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "duckdb", "-init", os.DevNull, "-bail", "-csv", "-noheader", "-c",
		"SET autoinstall_known_extensions = false; SET autoload_known_extensions = false; SET memory_limit = '1GB';"+script)
	cmd.Dir, cmd.Stderr = dir, t.Output()
	out, err := cmd.Output()
	blocktest.Must(t, err)
	_, err = fmt.Sscanf(string(out), "%d,%d", &a, &b)
	blocktest.Must(t, err)
	return a, b
}

func TestTheJoinEqualsDuckDBsWithinItsMemory(t *testing.T) {
	// go test would reuse a result after the program has changed, unless it sees the sources read.
	for _, sources := range []string{"../..", "../../rangecache", "../../examples/join"} {
		_, err := os.ReadDir(sources)
		blocktest.Must(t, err)
	}
	dir := t.TempDir()
	program := filepath.Join(dir, "join")
	build := exec.CommandContext(t.Context(), "go", "build", "-C", "../../examples/join", "-o", program)
	build.Stderr = t.Output()
	blocktest.Must(t, build.Run())
	if all, hot := duckdb(t, dir, joinTables); all < 10*joinMiB<<20 || hot < 2*joinMiB<<20 {
		t.Fatalf("the left side has only %d bytes, and its commonest key %d", all, hot)
	}

	var gets atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			gets.Add(1)
		}
		http.FileServer(http.Dir(dir)).ServeHTTP(w, r)
	}))
	defer server.Close()
	join := func(mib int, left, right string) *exec.Cmd {
		url := func(table string) string { return server.URL + "/" + table + ".parquet" }
		return exec.CommandContext(t.Context(), program, "-dir", filepath.Join(dir, "store"), "-mib", fmt.Sprint(mib), url(left), url(right))
	}

	t.Run("cold", func(t *testing.T) {
		result, err := os.Create(filepath.Join(dir, "result.csv"))
		blocktest.Must(t, err)
		defer result.Close()
		cmd := join(joinMiB, "left", "right")
		cmd.Stdout, cmd.Stderr = result, t.Output()
		blocktest.Must(t, cmd.Start())
		blocktest.LimitMemory(t, cmd.Process.Pid, (joinMiB+64)<<20)
		blocktest.Must(t, cmd.Wait())
		t.Logf("%d requests, and %v of CPU", gets.Load(), cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())
		if rows, wrong := duckdb(t, dir, joinDifference); rows < 500_000 || wrong > 0 {
			t.Errorf("DuckDB has %d rows, and %d differ", rows, wrong)
		}
	})

	t.Run("warm", func(t *testing.T) {
		gets.Store(0)
		out, err := join(joinMiB, "empty", "left").CombinedOutput()
		if err != nil || len(out) > 0 || gets.Load() != 1 {
			t.Errorf("made %d requests for one new page, and gave %v: %s", gets.Load(), err, out)
		}
	})

	t.Run("refused", func(t *testing.T) {
		for want, cmd := range map[string]*exec.Cmd{
			"404":                      join(joinMiB, "left", "absent"),
			"must begin with a BIGINT": join(joinMiB, "swapped", "right"),
			`bytes for "join"`:         join(1, "left", "right"),
		} {
			out, err := cmd.CombinedOutput()
			if err == nil || !strings.Contains(string(out), want) || strings.Contains(string(out), "goroutine") {
				t.Errorf("want a failure with %q, and got %v: %s", want, err, out)
			}
		}
	})
}
