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
	"strconv"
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

func openTab(t *testing.T, origins ...string) *tab { return openTabWith(t, nil, origins...) }

// openTabWith starts a browser of its own, with more options.
func openTabWith(t *testing.T, more []chromedp.ExecAllocatorOption, origins ...string) *tab {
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
	ctx, kill := chromedp.NewExecAllocator(ctx, append(opts, more...)...)
	t.Cleanup(func() {
		kill()
		stop()
	})
	return newTab(ctx, t, origins)
}

// beside opens another tab of b's browser, in a window of its own so that both are visible.
func (b *tab) beside(t *testing.T) *tab {
	return newTab(b.ctx, t, []string{b.url}, chromedp.WithNewWindow(true))
}

func newTab(ctx context.Context, t *testing.T, origins []string, opts ...chromedp.ContextOption) *tab {
	b := &tab{t: t, url: origins[0]}
	b.ctx, _ = chromedp.NewContext(ctx, append(opts, chromedp.WithListener(func(event any) { b.watch(event, origins) }))...)
	t.Cleanup(func() { _ = chromedp.Cancel(b.ctx) })
	b.resize(desktopWidth)
	return b
}

const desktopWidth, phoneWidth = 1280, 375

func (b *tab) resize(width int64) { b.do(chromedp.EmulateViewport(width, 800)) }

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

// lacks waits until the page shows none of the texts.
func (b *tab) lacks(texts ...string) {
	b.t.Helper()
	b.until("!%s.some((text) => document.body.innerText.includes(text))", texts)
}

// travel presses Back or Forward.
func (b *tab) travel(steps int) {
	b.t.Helper()
	_, err := eval[bool](b, "new Promise((done) => { addEventListener('popstate', () => done(true)); history.go(Number(%s)) })", strconv.Itoa(steps))
	check(b.t, err)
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
	// The page may shift between the aim and the press. A press that misses is swallowed, and repeated.
	const aim = `(() => {
		const e = ` + find + `;
		e.scrollIntoView({block: 'center'});
		sessionStorage.removeItem('pressed');
		addEventListener('click', (event) => {
			if (e.contains(event.target)) return sessionStorage.setItem('pressed', 'yes');
			event.preventDefault();
			event.stopPropagation();
		}, {capture: true, once: true});
		const r = e.getClientRects()[0];
		return [r.x + Math.min(r.width / 2, 20), r.y + r.height / 2] })()`
	wait.For(b.t, "a press on "+label, func() bool {
		b.until("!!"+find, label)
		at, err := eval[[2]float64](b, aim, label)
		if err != nil {
			return false
		}
		b.do(chromedp.MouseClickXY(at[0], at[1]))
		missed, _ := eval[bool](b, "!sessionStorage.getItem('pressed')") // which fails if the press has begun a reload
		return !missed
	})
	if label == "Close" { // a record's drawer then goes back in the history, which takes a moment
		b.until("!/[?&]record=/.test(location.hash)")
	}
}

// fill replaces the content of a field.
func (b *tab) fill(name, text string) {
	b.t.Helper()
	b.until(`(() => {
		const e = document.querySelector('dialog [name=' + %[1]s + ']') ?? document.getElementsByName(%[1]s)[0];
		e.focus(); e.value = %[2]s; e.dispatchEvent(new Event('change')); return true })()`, name, text)
}

// looked checks what must hold of every view, on a phone and a desktop, and saves its pictures if asked to.
func (b *tab) looked(view string) {
	b.t.Helper()
	b.resize(phoneWidth)
	b.lookedAsIs(view + "-phone")
	b.resize(desktopWidth)
	b.lookedAsIs(view)
}

func (b *tab) lookedAsIs(view string) {
	b.t.Helper()
	faults, err := eval[[]string](b, `[
		document.querySelector('body script, body img:not(.brand img)') && 'text became an element',
		document.documentElement.scrollWidth > innerWidth && 'the page is wider than the window',
		[...document.querySelectorAll('td, a, button, input, select, textarea')]
			.find((e) => !e.closest('td *') && e.getBoundingClientRect().right > innerWidth + 1)?.outerHTML.slice(0, 200).replace(/^/, 'off screen: '),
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
