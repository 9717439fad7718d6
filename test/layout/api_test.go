package layout

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestAdminExportsNoTypesThatMayChange(t *testing.T) {
	paths, _ := filepath.Glob("../../admin/*.go")
	if paths = slices.DeleteFunc(paths, func(p string) bool { return strings.HasSuffix(p, "_test.go") }); len(paths) == 0 {
		t.Fatal("package admin has no files")
	}
	files := token.NewFileSet()
	for _, path := range paths {
		file, err := parser.ParseFile(files, path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		unstable := map[string]bool{"kmsg": true, "kadm": true}
		for _, imported := range file.Imports {
			if name := strings.Trim(imported.Path.Value, `"`); strings.Contains(name, "/internal/") {
				unstable[filepath.Base(name)] = true
			}
		}
		ast.FileExports(file)
		ast.Inspect(file, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.BlockStmt, *ast.ValueSpec:
				return false
			case *ast.SelectorExpr:
				if pkg, ok := n.X.(*ast.Ident); ok && unstable[pkg.Name] {
					t.Errorf("%s exports %s.%s", files.Position(n.Pos()), pkg, n.Sel)
				}
			}
			return true
		})
	}
}
