// Package docs checks the Markdown pages against the product: their links and the tests that
// they name, their generated tables, and the tutorial's commands.
package docs

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

const repositoryDir = "../.."

var (
	repository = os.DirFS(repositoryDir)

	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan    = regexp.MustCompile("`[^`]*`")
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	link        = regexp.MustCompile(`\]\(([^)#]*)(?:#([^)]*))?\)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

// readAll returns the text of each file that has one of the suffixes, by path.
func readAll(t *testing.T, root fs.FS, suffixes ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if name == ".git" && entry.IsDir() {
			return fs.SkipDir
		}
		if slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) }) {
			text, err := fs.ReadFile(root, name)
			files[name] = string(text)
			return err
		}
		return nil
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d files that end in %q: %v", len(files), suffixes, err)
	}
	return files
}

// anchors returns the anchors that GitHub gives a page's headings.
func anchors(page string) []string {
	var all []string
	seen := map[string]int{}
	for _, h := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		anchor := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor = fmt.Sprintf("%s-%d", anchor, seen[anchor]-1)
		}
		all = append(all, anchor)
	}
	return all
}

// brokenLinks returns each relative link whose file or heading is missing, as "PAGE: TARGET".
func brokenLinks(t *testing.T, root fs.FS) (broken []string) {
	pages := readAll(t, root, ".md")
	for name, page := range pages {
		prose := codeSpan.ReplaceAllString(codeBlock.ReplaceAllString(page, ""), "")
		for _, l := range link.FindAllStringSubmatch(prose, -1) {
			file, anchor := l[1], l[2]
			if strings.Contains(file, "://") {
				continue
			}
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if _, err := fs.Stat(root, target); err != nil || anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				broken = append(broken, name+": "+strings.Trim(l[0], "]()"))
			}
		}
	}
	slices.Sort(broken)
	return broken
}

func TestLinksResolve(t *testing.T) {
	for _, l := range brokenLinks(t, repository) {
		t.Errorf("broken link in %s", l)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	got := brokenLinks(t, fstest.MapFS{
		"a.md": {Data: []byte("# A\n## The `x.y` flag\n## A\n```sh\n# comment\n[code](none.md)\n```\n[ok](#a-1) [bad](#comment) `f[T](v)`")},
		"d/b.md": {Data: []byte(`[ok](../a.md#the-xy-flag) [ok](../d) [ok](https://example.com/#x)
			[bad](a.md) [bad](../a.md#b) ![bad](b.png)`)},
	})
	if want := []string{"a.md: #comment", "d/b.md: ../a.md#b", "d/b.md: a.md", "d/b.md: b.png"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSourcesNamePagesThatExist(t *testing.T) {
	page := regexp.MustCompile(`\bdocs/[\w/]+\.md`)
	for name, text := range readAll(t, repository, ".go", ".txtar", ".yaml", ".sh") {
		for _, named := range page.FindAllString(text, -1) {
			if _, err := fs.Stat(repository, named); err != nil {
				t.Errorf("%s names %s, which does not exist", name, named)
			}
		}
	}
}
