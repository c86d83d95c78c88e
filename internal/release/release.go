// Package release says which blockd is running.
package release

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
)

const module = "github.com/blockd/blockd"

// A Build is what the go command has stamped on the binary.
type Build struct {
	Version string `json:"version"`
	// Commit is empty if the sources were in no repository. It ends in "+dirty" if they
	// had been changed.
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// Current returns the build of this program.
var Current = sync.OnceValue(func() Build {
	b := Build{Version: "(unknown)", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return b
	}
	if i := slices.IndexFunc(info.Deps, func(m *debug.Module) bool { return m.Path == module }); i >= 0 {
		b.Version = info.Deps[i].Version // the commit would be that of the program which embeds blockd
		return b
	}
	b.Version = info.Main.Version
	var dirty string
	for _, setting := range info.Settings {
		switch {
		case setting.Key == "vcs.revision":
			b.Commit = setting.Value
		case setting.Key == "vcs.modified" && setting.Value == "true":
			dirty = "+dirty"
		}
	}
	if b.Commit != "" {
		b.Commit += dirty
	}
	return b
})

func (b Build) String() string {
	text := fmt.Sprintf("blockd %s %s %s", b.Version, b.Go, b.Platform)
	if b.Commit != "" {
		text += " commit " + b.Commit
	}
	return text
}
