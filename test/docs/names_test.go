package docs

import (
	"regexp"
	"testing"
)

func TestPagesNameTestsThatExist(t *testing.T) {
	defined := map[string]bool{}
	definition := regexp.MustCompile(`(?m)^func ((?:Test|Fuzz)\w+)\(`)
	for _, source := range readAll(t, repository, "_test.go") {
		for _, match := range definition.FindAllStringSubmatch(source, -1) {
			defined[match[1]] = true
		}
	}
	mention := regexp.MustCompile(`\b(Test|Fuzz)[A-Z]\w+`)
	for page, text := range readAll(t, repository, ".md") {
		if page == "docs/reference/kafka.md" { // it names franz-go's tests
			continue
		}
		for _, name := range mention.FindAllString(text, -1) {
			if !defined[name] {
				t.Errorf("%s names %s, which does not exist", page, name)
			}
		}
	}
}
