package server

import (
	"bytes"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// maxDirectFields is twice what a browser sends.
const maxDirectFields = 32

// A headParser reads heads that can mean only one thing, and yields the request that
// net/http would. It refuses nothing: what it does not take is for net/http to judge.
type headParser struct {
	request *http.Request
	url     url.URL
	values  [maxDirectFields]string
}

func (p *headParser) init(ctx context.Context, from string) {
	r := http.Request{Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, URL: &p.url, Header: http.Header{}, RemoteAddr: from}
	p.request = r.WithContext(ctx)
}

// parse returns the request whose whole head is at the start of data, and the length of
// that head, or else nil. The request is valid until the next call.
func (p *headParser) parse(data []byte) (r *http.Request, length int) {
	end := bytes.Index(data[:min(len(data), longHead)], []byte("\r\n\r\n"))
	if end < 0 {
		return nil, 0
	}
	line, fields, _ := strings.Cut(string(data[:end+len("\r\n")]), "\r\n")
	if !p.parseLine(line) || !p.parseFields(fields) || !p.interpretFields() {
		return nil, 0
	}
	return p.request, end + len("\r\n\r\n")
}

func (p *headParser) parseLine(line string) bool {
	method, rest, _ := strings.Cut(line, " ")
	target, ok := strings.CutSuffix(rest, " HTTP/1.1")
	if !ok || !nameBytes.spell(method) || !targetBytes.spell(target) || target[0] != '/' {
		return false
	}
	path, query, _ := strings.Cut(target, "?")
	if strings.Contains(path, "%") {
		var err error
		if path, err = url.PathUnescape(path); err != nil {
			return false
		}
	} else {
		path = strings.Clone(path) // a store may keep the id, which must not keep the whole head
	}
	p.request.Method, p.request.RequestURI = method, target
	p.url.Path, p.url.RawQuery = path, query
	return true
}

// parseFields takes no field that is repeated or folded.
func (p *headParser) parseFields(fields string) bool {
	r := p.request
	clear(r.Header)
	r.Host = ""
	for i := 0; fields != ""; i++ {
		var line string
		line, fields, _ = strings.Cut(fields, "\r\n")
		name, value, _ := strings.Cut(line, ":")
		value = strings.Trim(value, " ")
		if i == len(p.values) || !nameBytes.spell(name) || !valueBytes.spell(value) {
			return false
		}
		name = http.CanonicalHeaderKey(name)
		switch {
		case name == "Host" && r.Host == "":
			r.Host = value
		case name == "Host" || r.Header[name] != nil:
			return false
		default:
			p.values[i] = value
			r.Header[name] = p.values[i : i+1 : i+1]
		}
	}
	return hostBytes.spell(r.Host)
}

// interpretFields finds where the request and the connection end.
func (p *headParser) interpretFields() bool {
	r := p.request
	r.ContentLength, r.Close = 0, false
	if values := r.Header["Content-Length"]; values != nil {
		length, err := strconv.ParseUint(values[0], 10, 63)
		if err != nil {
			return false
		}
		r.ContentLength = int64(length)
	}
	if values := r.Header["Connection"]; values != nil {
		r.Close = strings.EqualFold(values[0], "close")
	}
	return r.Header["Transfer-Encoding"] == nil
}

// An alphabet is a set of bytes.
type alphabet [256]bool

const punctuation = "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~"

var (
	nameBytes   = alphanumericAnd("-_")
	hostBytes   = alphanumericAnd("-_.:[]")
	targetBytes = alphanumericAnd(punctuation)
	valueBytes  = alphanumericAnd(punctuation + " ")
)

func alphanumericAnd(others string) *alphabet {
	var a alphabet
	for _, b := range []byte("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" + others) {
		a[b] = true
	}
	return &a
}

// spell reports whether word is not empty, and has no other bytes than a's.
func (a *alphabet) spell(word string) bool {
	for i := range len(word) {
		if !a[word[i]] {
			return false
		}
	}
	return word != ""
}
