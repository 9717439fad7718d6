package console

import (
	"encoding/json"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestSessionsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := newSessions()
		idle, busy := &session{user: "a"}, &session{user: "a"}
		idleToken, _ := all.add(idle)
		busyToken, _ := all.add(busy)
		const step = sessionIdle - time.Minute
		for age := step; age < sessionLifetime; age += step {
			if synctest.Wait(); all.use(busyToken) != busy {
				t.Fatalf("a session in use ended within %v", age)
			}
			time.Sleep(step)
			if synctest.Wait(); idle.Closed() != (age > sessionIdle) {
				t.Fatalf("after %v idle, closed is %v", age, idle.Closed())
			}
		}
		all.use(busyToken)
		time.Sleep(step)
		if synctest.Wait(); all.use(idleToken) != nil || all.use(busyToken) != nil || !busy.Closed() {
			t.Error("a session outlived its limit")
		}
	})
}

func TestSessionsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		all := newSessions()
		defer all.close()
		add := func(user string) (*session, error) {
			time.Sleep(time.Millisecond)
			s := &session{user: user}
			_, err := all.add(s)
			return s, err
		}
		other, _ := add("other")
		first, _ := add("greedy")
		for range maxSessions {
			if _, err := add("greedy"); err != nil {
				t.Fatal(err)
			}
		}
		if len(all.leases) != 1+maxUserSessions || !first.Closed() {
			t.Fatalf("two users have %d sessions", len(all.leases))
		}
		for i := len(all.leases); i < maxSessions; i++ {
			_, _ = add(strconv.Itoa(i))
		}
		if _, err := add("late"); statusOf(err) != http.StatusServiceUnavailable || other.Closed() {
			t.Errorf("a login to a full console gave %v", err)
		}
		if _, err := add("other"); err != nil || !other.Closed() || len(all.leases) != maxSessions {
			t.Errorf("a user could not replace a session: %v", err)
		}
	})
}

func TestLoginsTakeTurns(t *testing.T) {
	var l logins
	done, _ := l.begin("a")
	if _, ok := l.begin("a"); ok {
		t.Error("one address has two logins under way")
	}
	done()
	for i := range maxLogins + 1 {
		if _, ok := l.begin(string(rune('a' + i))); ok != (i < maxLogins) {
			t.Errorf("login %d: admitted is %v", i, ok)
		}
	}
}

func TestQuoteLargeIntegers(t *testing.T) {
	for given, want := range map[string]string{
		`[999999999999999,9007199254740993,-9007199254740993]`: `[999999999999999,"9007199254740993","-9007199254740993"]`,
		`{"a\"9007199254740993,\\":9007199254740993}`:          `{"a\"9007199254740993,\\":"9007199254740993"}`,
		`[0.30000000000000004,1.2345678901234e+21,true,null]`:  `[0.30000000000000004,1.2345678901234e+21,true,null]`,
	} {
		if got := string(quoteLargeIntegers([]byte(given))); got != want {
			t.Errorf("%s: got %s", given, got)
		}
	}
}

// No test can write 2^53 records, so the cursor's way there and back is tested alone.
func TestCursorsStayExact(t *testing.T) {
	const offset = 1<<62 + 1
	sent, back := cursor{}, cursor{}
	sent.set(7, offset)
	encoded, _ := json.Marshal(sent)
	err := json.Unmarshal(quoteLargeIntegers(encoded), &back)
	if got, _ := back.get(7); got != offset {
		t.Errorf("got %d, %v", got, err)
	}
}
