package sparktest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
)

// Home returns the directory of a real Spark: SPARK_HOME, or else the place
// where .ci/spark installs one.
func Home() (string, error) {
	cache, _ := os.UserCacheDir() // without one, the error below says what to do
	home := cmp.Or(os.Getenv("SPARK_HOME"), filepath.Join(cache, "blockd", "spark-4.1.2", "pyspark"))
	if _, err := os.Stat(filepath.Join(home, "jars")); err != nil {
		return "", fmt.Errorf(`no Spark: set SPARK_HOME, or run ".ci/spark install": %w`, err)
	}
	return home, nil
}
