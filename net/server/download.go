package server

import (
	"mime"
	"net/http"
	"path"
	"strings"
)

// maxFileName leaves a browser room to add to a name, within what filesystems take.
const maxFileName = 200

// download is get and head for a browser. That would take "." and ".." out of a path, so the id
// comes as a parameter.
func (h *handler) download(r request) error {
	r.id = r.subject()
	name := strings.TrimLeft(path.Base(r.id), "./")
	if name == "" || len(name) > maxFileName {
		name = "block"
	}
	r.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	serve := h.get
	if r.Method == http.MethodHead {
		serve = h.head
	}
	err := serve(r)
	if err != nil {
		r.w.Header().Del("Content-Disposition")
	}
	return err
}
