package server

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"
)

func (h *handler) metrics(r request) error {
	h.meters.exposer.ServeHTTP(r.w, r.Request)
	return nil
}

func (*handler) health(r request) error {
	fmt.Fprintln(r.w, "ok")
	return nil
}

//go:embed dashboard
var dashboard embed.FS

func (*handler) dashboard(r request) error {
	if r.URL.Path != "/" && (r.id == "" || r.id == "index.html") { // the page's links would lead nowhere from here
		r.w.Header().Set("Location", "../") // relative, because a proxy may have put the daemon below a path
		r.w.WriteHeader(http.StatusFound)
		return nil
	}
	name := "dashboard/" + cmp.Or(r.id, "index.html")
	content, err := dashboard.ReadFile(name)
	if err != nil {
		return refuse(http.StatusNotFound, "the dashboard has no file %q", r.id)
	}
	r.w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'")
	http.ServeContent(r.w, r.Request, name, time.Time{}, bytes.NewReader(content))
	return nil
}

// profile picks pprof's handlers by hand: the mux on which they register
// themselves also serves whatever else the program has linked.
func (*handler) profile(r request) error {
	serve := pprof.Index
	switch strings.TrimPrefix(r.URL.Path, "/debug/pprof/") {
	case "cmdline":
		serve = pprof.Cmdline
	case "profile":
		serve = pprof.Profile
	case "symbol":
		serve = pprof.Symbol
	case "trace":
		serve = pprof.Trace
	}
	serve(r.w, r.Request)
	return nil
}
