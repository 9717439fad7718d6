//go:build browser

package console_test

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"github.com/raftwood/raftwood/test/rig/wait"
)

var screenshots = flag.String("screenshots", "", "save a picture of each view in this `DIR`")

// A tab is a page in headless Chromium. It fails its test on anything in the
// browser's console, and on any request that is not for one of the origins.
type tab struct {
	t   *testing.T
	ctx context.Context
	url string

	mu       sync.Mutex
	refusals []string // those that the test has said it will cause, as "403 /api/traffic"
}

func openTab(t *testing.T, origins ...string) *tab {
	var program string
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		found, _ := exec.LookPath(name)
		program = cmp.Or(program, found)
	}
	if program == "" {
		t.Fatal("this test needs chromium on the PATH")
	}
	opts := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.DisableGPU,
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
	ctx, stop := context.WithTimeout(context.Background(), 5*time.Minute)
	ctx, kill := chromedp.NewExecAllocator(ctx, opts...)
	b := &tab{t: t, url: origins[0]}
	b.ctx, _ = chromedp.NewContext(ctx, chromedp.WithListener(func(event any) { b.watch(event, origins) }))
	t.Cleanup(func() {
		_ = chromedp.Cancel(b.ctx)
		kill()
		stop()
	})
	b.do(chromedp.EmulateViewport(1280, 800))
	return b
}

func (b *tab) watch(event any, origins []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		b.t.Errorf("exception: %v", &chromedp.ExceptionError{ExceptionDetails: e.ExceptionDetails})
	case *runtime.EventConsoleAPICalled:
		b.t.Errorf("the page called console.%s", e.Type)
	case *log.EventEntryAdded:
		expected := slices.ContainsFunc(b.refusals, func(refusal string) bool {
			status, path, _ := strings.Cut(refusal, " ")
			return strings.Contains(e.Entry.Text, "status of "+status) && strings.Contains(e.Entry.URL, path)
		})
		if !expected && e.Entry.Level != log.EntryLevelVerbose {
			b.t.Errorf("in the browser's console: %s (%s)", e.Entry.Text, e.Entry.URL)
		}
	case *network.EventRequestWillBeSent:
		// Chromium draws the icon of its date picker from a data: URL.
		if !slices.ContainsFunc(append(origins, "data:image"), func(origin string) bool { return strings.HasPrefix(e.Request.URL, origin+"/") }) {
			b.t.Errorf("the page asked for %s", e.Request.URL)
		}
	}
}

func (b *tab) expectRefusals(refusals ...string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refusals = append(b.refusals, refusals...)
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	check(b.t, chromedp.Do(b.ctx, steps...))
}

// eval formats script with its arguments as JSON, and awaits its result.
func eval[T any](b *tab, script string, args ...any) (T, error) {
	for i, arg := range args {
		args[i], _ = json.Marshal(arg)
	}
	return chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(script, args...), chromedp.EvalAwaitPromise))
}

// until waits for script to be true.
func (b *tab) until(script string, args ...any) {
	b.t.Helper()
	done := false
	defer func() {
		if !done {
			text, _ := eval[string](b, "document.body.innerText")
			b.t.Logf("the page reads:\n%.3000s", text)
		}
	}()
	wait.For(b.t, fmt.Sprint(script, " with ", args), func() bool {
		done, _ = eval[bool](b, script, slices.Clone(args)...)
		return done
	})
}

// sees waits until the page shows all the texts.
func (b *tab) sees(texts ...string) {
	b.t.Helper()
	b.until("%s.every((text) => document.body.innerText.includes(text))", texts)
}

// open goes to a view by its URL, and waits for the texts.
func (b *tab) open(view string, texts ...string) {
	b.t.Helper()
	_, err := eval[bool](b, "new Promise((done) => { addEventListener('hashchange', () => done(true)); location.hash = %s })", view)
	check(b.t, err)
	b.sees(texts...)
}

// click presses, with the mouse, the last link or button that has the label.
func (b *tab) click(label string) {
	b.t.Helper()
	const find = "[...document.querySelectorAll('a, button')].findLast((e) => e.checkVisibility() && !e.disabled && (e.ariaLabel ?? e.textContent) === %s)"
	b.until("!!"+find, label)
	at, err := eval[[2]float64](b, "(() => { const e = "+find+"; e.scrollIntoView({block: 'center'}); const r = e.getClientRects()[0]; return [r.x + Math.min(r.width / 2, 20), r.y + r.height / 2] })()", label)
	check(b.t, err)
	b.do(chromedp.MouseClickXY(at[0], at[1]))
}

// fill replaces the content of a field.
func (b *tab) fill(name, text string) {
	b.t.Helper()
	b.until(`(() => {
		const e = document.querySelector('dialog [name=' + %[1]s + ']') ?? document.getElementsByName(%[1]s)[0];
		e.focus(); e.value = %[2]s; e.dispatchEvent(new Event('change')); return true })()`, name, text)
}

// looked checks what must hold of every view, and saves its picture if asked to.
func (b *tab) looked(view string) {
	b.t.Helper()
	faults, err := eval[[]string](b, `[
		document.querySelector('body script, body img:not(.brand img)') && 'text became an element',
		document.documentElement.scrollWidth > innerWidth && 'the page is wider than the window',
		// A random id may have NaN inside it.
		document.body.innerText.match(/.*(undefined|(?<![\w-])NaN|\[object).*/)?.[0].replace(/^/, 'a value is missing: '),
		[...document.querySelectorAll('input, select, textarea')].some((e) => !e.labels.length && !e.ariaLabel) && 'a field has no label',
	].filter(Boolean)`)
	if err != nil || len(faults) > 0 {
		b.t.Errorf("%s: %v %v", view, faults, err)
	}
	if *screenshots != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		check(b.t, cmp.Or(err, os.WriteFile(filepath.Join(*screenshots, view+".png"), picture, 0o644)))
	}
}
