package mmapdisk

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

var goldenVersion = flag.Int("write-golden", 0, "add a golden directory with the heat of this new format `version`")

// heatsOf returns the heat of the records 0 to 5.
func heatsOf(k *keeper) (heats []int) {
	for i := range 6 {
		heats = append(heats, k.Heat(k.entry(fmt.Sprint(i)).at))
	}
	return heats
}

func writeGoldenHeat(t *testing.T, golden string) {
	dir := t.TempDir()
	k := openKeeper(t, small(Options{}), dir)
	for i := range 6 {
		check(t, k.put(fmt.Sprint(i), []byte("x")))
		k.SetHeat(k.entry(fmt.Sprint(i)).at, i%4)
	}
	check(t, k.Close())
	check(t, os.Remove(filepath.Join(dir, "LOCK")))
	check(t, os.CopyFS(golden, os.DirFS(dir))) // It overwrites nothing.
}

func TestEveryVersionOfTheSavedHeatIsRead(t *testing.T) {
	if *goldenVersion != 0 {
		writeGoldenHeat(t, fmt.Sprintf("testdata/%d-heat", *goldenVersion))
	}
	goldens, _ := filepath.Glob("testdata/*-heat")
	if len(goldens) == 0 {
		t.Fatal("there is no golden directory")
	}
	for _, golden := range goldens {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(golden)))
		for range 2 { // An Open that reads nothing passes it on.
			k := openKeeper(t, small(Options{}), dir)
			if got := fmt.Sprint(heatsOf(k)); got != "[0 1 2 3 0 1]" {
				t.Errorf("%s has the heats %s", golden, got)
			}
			check(t, k.Close())
		}
	}
}

func TestHeatThatCannotBeReadIsForgotten(t *testing.T) {
	body := []byte("[]\n")
	for name, content := range map[string][]byte{"damaged": []byte("blockd 1"), "later": append(documentHeader(99, body), body...)} {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS("testdata/1-heat")))
		check(t, os.WriteFile(filepath.Join(dir, heatFile), content, 0o600))
		k := openKeeper(t, small(Options{}), dir)
		k.want("3", []byte("x"))
		if got := fmt.Sprint(heatsOf(k)); got != "[0 0 0 0 0 0]" {
			t.Errorf("a %s file gives the heats %s", name, got)
		}
	}
}
