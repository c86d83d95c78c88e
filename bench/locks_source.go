package main

import (
	"fmt"
	"go/ast"
	"go/build"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
)

// This file finds the critical sections in blockd's source, so that no list of
// functions has to be kept up to date.

// lockingPackages are the directories of the packages that a put runs through.
var lockingPackages = []string{".", "arena", "evict", "index", "mmapdisk", "unified"}

// lockCalls says of a method whether it takes a lock or gives it up. The store's gate, which
// a put only tries and only Close waits for, is left out.
var lockCalls = map[string]bool{
	"Lock": true, "TryLock": true, "RLock": true, "Take": true, "TryTake": true,
	"Unlock": false, "RUnlock": false, "Give": false, "unlock": false,
}

// A place is a line of a file, whose path starts at the module's root.
type place struct {
	file string
	line int
}

func placeOf(dir, file string, line int) place {
	return place{filepath.Join("/", dir, filepath.Base(file)), line}
}

// sections says which locks a line's own function has taken by then (true), or
// given up (false). A lock is named as a field: "index.tree.mu".
type sections map[place]map[string]bool

// held returns the locks that a stack holds. Of each, the innermost frame that knows decides.
func (s sections) held(stack []place) (locks []string) {
	decided := map[string]bool{}
	for _, at := range stack {
		for lock, taken := range s[at] {
			if taken && !decided[lock] {
				locks = append(locks, lock)
			}
			decided[lock] = true
		}
	}
	return locks
}

func findSections(root string) (sections, error) {
	all := sections{}
	for _, dir := range lockingPackages {
		before := len(all)
		if err := all.addPackage(root, dir); err != nil {
			return nil, fmt.Errorf("reading blockd's source, which works from bench/ only: %w", err)
		}
		if len(all) == before {
			return nil, fmt.Errorf("found no critical section in %s", filepath.Join(root, dir))
		}
	}
	return all, nil
}

func (s sections) addPackage(root, dir string) error {
	pkg, err := build.ImportDir(filepath.Join(root, dir), 0)
	if err != nil {
		return err
	}
	f := finder{sections: s, dir: dir, files: token.NewFileSet()}
	var files []*ast.File
	for _, name := range pkg.GoFiles {
		file, err := parser.ParseFile(f.files, filepath.Join(pkg.Dir, name), nil, 0)
		if err != nil {
			return err
		}
		files = append(files, file)
	}
	// Without its imports a package has errors, but its own types are still known.
	f.types.Types = map[ast.Expr]types.TypeAndValue{}
	_, _ = (&types.Config{Error: func(error) {}}).Check(pkg.Name, f.files, files, &f.types)
	for _, file := range files {
		ast.PreorderStack(file, nil, f.visit)
	}
	return nil
}

// A finder adds one package's sections.
type finder struct {
	sections sections
	dir      string
	files    *token.FileSet
	types    types.Info
}

// visit marks the lines after a call that takes or gives up a lock. Calls come in the
// order of the source, so a later one overrides an earlier one.
func (f *finder) visit(n ast.Node, outer []ast.Node) bool {
	call, ok := n.(*ast.CallExpr)
	if !ok {
		return true
	}
	_, deferred := outer[len(outer)-1].(*ast.DeferStmt)
	lock, taken := f.lockOf(call)
	if lock == "" || deferred {
		return true
	}
	from := f.files.Position(call.Pos())
	for line := from.Line; line <= f.files.Position(reach(outer)).Line; line++ {
		at := placeOf(f.dir, from.Filename, line)
		if f.sections[at] == nil {
			f.sections[at] = map[string]bool{}
		}
		f.sections[at][lock] = taken && line > from.Line // The wait for a lock is outside it.
	}
	return true
}

// lockOf names the lock that a call takes or gives up, if there is one.
func (f *finder) lockOf(call *ast.CallExpr) (lock string, taken bool) {
	method, ok := call.Fun.(*ast.SelectorExpr)
	if !ok {
		return "", false
	}
	taken, ok = lockCalls[method.Sel.Name]
	if !ok || len(call.Args) > 0 && method.Sel.Name != "Take" {
		return "", false
	}
	if method.Sel.Name == "unlock" { // a type's own way to give up its mutex
		return f.typeOf(method.X) + ".mu", false
	}
	field, ok := method.X.(*ast.SelectorExpr)
	if !ok {
		return "", false
	}
	lock = f.typeOf(field.X) + "." + field.Sel.Name
	if strings.HasPrefix(method.Sel.Name, "R") {
		lock += ".shared"
	}
	return lock, taken
}

func (f *finder) typeOf(x ast.Expr) string {
	return strings.TrimPrefix(fmt.Sprint(f.types.TypeOf(x)), "*")
}

// reach returns where a call's effect ends: with the innermost block around it that
// control does not run out of, or else with its function.
func reach(outer []ast.Node) token.Pos {
	for _, n := range slices.Backward(outer) {
		switch n := n.(type) {
		case *ast.FuncDecl, *ast.FuncLit:
			return n.End()
		case *ast.BlockStmt:
			if leaves(n.List) {
				return n.End()
			}
		case *ast.CaseClause:
			if leaves(n.Body) {
				return n.End()
			}
		}
	}
	return outer[0].End()
}

// leaves reports whether a block ends in a jump or a panic.
func leaves(block []ast.Stmt) bool {
	if len(block) == 0 {
		return false
	}
	switch last := block[len(block)-1].(type) {
	case *ast.ReturnStmt, *ast.BranchStmt:
		return true
	case *ast.ExprStmt:
		return strings.HasPrefix(types.ExprString(last.X), "panic(")
	}
	return false
}
