package harness

import (
	"slices"
	"strings"
)

// A share is what neighbouring cases have set up once.
type share struct {
	key   string
	env   *Env
	value any
}

// Shared returns what setup has made for key, and calls it only if the last call had
// another key. What setup creates in its Env ends with the next key, or with the suite.
func Shared[T any](e *Env, key string, setup func(*Env) (T, error)) (value T, err error) {
	root := e.root
	if root.share != nil && root.share.key == key {
		return root.share.value.(T), nil
	}
	if err := root.endShare(); err != nil {
		return value, err
	}
	root.share = &share{env: root.sub(key)}
	if value, err = setup(root.share.env); err == nil {
		root.share.key, root.share.value = key, value
	}
	return value, err
}

func (e *Env) endShare() error {
	ended := e.share
	if ended == nil {
		return nil
	}
	e.share = nil
	return ended.env.close()
}

// Runs reports whether -only lets a contender run, so that nothing is set up for the others.
func (c *Config) Runs(contender string) bool {
	return c.Contenders == "" || slices.Contains(strings.Split(c.Contenders, ","), contender)
}
