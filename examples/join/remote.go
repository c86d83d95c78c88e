package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/blockd/blockd/rangecache"
)

// openParquet returns the keys and values of a remote file, in batches that come from mem.
func openParquet(ctx context.Context, cache *rangecache.Cache, mem memory.Allocator, url string) (array.RecordReader, error) {
	remote, err := openURL(ctx, cache, url)
	if err != nil {
		return nil, err
	}
	properties := parquet.NewReaderProperties(mem)
	properties.BufferedStreamEnabled = true // Small reads will do, as the cache reads ahead.
	pages, err := file.NewParquetReader(io.NewSectionReader(remote, 0, remote.Size()), file.WithReadProps(properties))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", url, err)
	}
	table, err := pqarrow.NewFileReader(pages, pqarrow.ArrowReadProperties{BatchSize: 8192}, mem)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", url, err)
	}
	batches, err := table.GetRecordReader(ctx, []int{0, 1}, nil)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", url, err)
	}
	if s := batches.Schema(); s.Field(0).Type.ID() != arrow.INT64 || s.Field(1).Type.ID() != arrow.STRING {
		return nil, fmt.Errorf("%s must begin with a BIGINT and a VARCHAR, and has this %s", url, s)
	}
	return batches, nil
}

// openURL reads the present version of a file through the cache.
func openURL(ctx context.Context, cache *rangecache.Cache, url string) (*rangecache.File, error) {
	head, err := request(ctx, http.MethodHead, url, nil, http.StatusOK)
	if err != nil {
		return nil, err
	}
	head.Body.Close()
	version := versionOf(head)
	if version == "" {
		return nil, fmt.Errorf("%s has neither an ETag nor a Last-Modified", url)
	}
	return cache.Open(ctx, url, version, head.ContentLength, func(ctx context.Context, p []byte, off int64) error {
		header := http.Header{"Range": {fmt.Sprintf("bytes=%d-%d", off, off+int64(len(p))-1)}}
		part, err := request(ctx, http.MethodGet, url, header, http.StatusPartialContent)
		if err != nil {
			return err
		}
		defer part.Body.Close()
		if versionOf(part) != version {
			return fmt.Errorf("%s has changed", url)
		}
		_, err = io.ReadFull(part.Body, p)
		return err
	}), nil
}

func versionOf(r *http.Response) string {
	return cmp.Or(r.Header.Get("ETag"), r.Header.Get("Last-Modified"))
}

func request(ctx context.Context, method, url string, header http.Header, want int) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	req.Header = header
	response, err := http.DefaultClient.Do(req)
	if err == nil && response.StatusCode != want {
		response.Body.Close()
		return nil, fmt.Errorf("%s %s: got %s, want %d", method, url, response.Status, want)
	}
	return response, err
}
