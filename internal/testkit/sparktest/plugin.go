package sparktest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/blockd/blockd/internal/testkit/gotool"
)

// Plugin returns the plugin's jar: SPARK_PLUGIN_JAR, or else one that it builds in dir.
func Plugin(dir string) (string, error) {
	if jar := os.Getenv("SPARK_PLUGIN_JAR"); jar != "" {
		return jar, nil
	}
	home, homeErr := Home()
	root, rootErr := gotool.Root()
	if err := errors.Join(homeErr, rootErr); err != nil {
		return "", err
	}
	jar := filepath.Join(dir, "blockd-spark.jar")
	if out, err := exec.Command(filepath.Join(root, "net/spark/plugin/build"), filepath.Join(home, "jars"), jar).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the plugin: %w: %s", err, out)
	}
	return jar, nil
}

// PluginSettings returns what makes Spark use the plugin, as NAME=VALUE.
func PluginSettings(jar string, servers ...string) []string {
	return []string{
		"spark.driver.extraClassPath=" + jar,
		"spark.executor.extraClassPath=" + jar,
		"spark.shuffle.manager=blockd.spark.ShuffleManager",
		"spark.shuffle.sort.io.plugin.class=blockd.spark.ShuffleDataIO",
		"spark.blockd.servers=" + strings.Join(servers, ", "),
	}
}
