package access

import (
	"context"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"
)

const password = "open sesame"

func withUser(t *testing.T, user string, m Mechanism, iterations int, salt string) *Policy {
	c, err := NewCredential(m, iterations, []byte(salt), m.salted(password, []byte(salt), iterations))
	if err != nil {
		t.Fatal(err)
	}
	return edited(t, new(Policy), Edit{Passwords: []Password{{user, m, &c}}})
}

// challenge returns a login that has given its name, and the salt and iterations that it was told.
func challenge(t *testing.T, g *Gate, user, host string) (*Login, string) {
	l, err := g.Begin(SHA256.String(), Origin{Host: host})
	if err != nil {
		t.Fatal(err)
	}
	answer, _, err := l.Step(t.Context(), []byte("n,,n="+user+",r=nonce"))
	if err != nil {
		t.Fatal(err)
	}
	_, salting, _ := strings.Cut(string(answer), ",")
	return l, salting
}

func TestAMissingUserLooksLikeARealOne(t *testing.T) {
	p := withUser(t, "real", SHA256, 5000, "twelve bytes")
	one, another := gateOf(&p), gateOf(&p)
	_, real := challenge(t, one, "real", "")
	_, ghost := challenge(t, one, "ghost", "")
	_, again := challenge(t, another, "ghost", "")
	_, phantom := challenge(t, one, "phantom", "")
	if ghost != again || ghost == phantom || len(ghost) != len(real) || !strings.HasSuffix(ghost, ",i=5000") {
		t.Errorf("real %s, ghost %s and at another broker %s, phantom %s", real, ghost, again, phantom)
	}
	p = withUser(t, "real", SHA256, 5000, "twelve bytes")
	if _, elsewhere := challenge(t, one, "ghost", ""); elsewhere == ghost {
		t.Error("a decoy is the same in another cluster, so anyone could work it out")
	}
}

func TestGuessesTakeTurnsWhoeverTheUserIs(t *testing.T) {
	p := withUser(t, "real", SHA256, minIterations, "salt")
	synctest.Test(t, func(t *testing.T) {
		g := gateOf(&p)
		guess := func(ctx context.Context, user string) {
			l, _ := challenge(t, g, user, "10.0.0.1")
			if _, rights, err := l.Step(ctx, []byte("c=biws,r=nonce,p=AAAA")); rights != nil || err != ErrWrongPassword {
				t.Errorf("a guess at %s gave %v", user, err)
			}
		}
		for _, user := range []string{"real", "ghost", Admin} {
			began := time.Now()
			var guesses sync.WaitGroup
			for range 8 {
				guesses.Go(func() { guess(t.Context(), user) })
			}
			guesses.Wait()
			if took := time.Since(began); took != 8*failureDelay {
				t.Errorf("8 guesses at %s took %v", user, took)
			}
		}

		began := time.Now()
		impatient, hangUp := context.WithTimeout(t.Context(), time.Millisecond)
		defer hangUp()
		guess(impatient, "real")
		err := g.Authorize(t.Context(), "real", password, "10.0.0.1", Describe, Cluster, ClusterName)
		if took := time.Since(began); took != failureDelay || !errors.Is(err, kerr.ClusterAuthorizationFailed) {
			t.Errorf("after a guesser hung up, the right password took %v and gave %v", took, err)
		}
	})
}

// stallHashing leaves the gate one place for hashing, and takes that.
func stallHashing(g *Gate) {
	g.hashing, g.hashingFrom.width = semaphore.NewWeighted(1), 1
	g.hashing.TryAcquire(1)
}

func TestGuessesFromOneAddressHoldUpNoOtherLogin(t *testing.T) {
	p := withUser(t, "real", SHA256, minIterations, "salt")
	synctest.Test(t, func(t *testing.T) {
		g := gateOf(&p)
		stallHashing(g)
		crowd, leave := context.WithCancel(t.Context())
		for i := range 6000 {
			go func() { _, _ = g.checkPassword(crowd, Identify(fmt.Sprint("ghost", i), "10.0.0.1"), password) }()
		}
		synctest.Wait()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for i := range 10 {
			client, _ := SHA256.hash().NewClient("real", password, "")
			conversation := client.NewConversation()
			l, _ := g.Begin(SHA256.String(), Origin{Host: fmt.Sprint("10.0.1.", i)})
			first, _ := conversation.Step("")
			answer, _, _ := l.Step(ctx, []byte(first))
			final, _ := conversation.Step(string(answer))
			if _, _, err := l.Step(ctx, []byte(final)); err != nil {
				t.Errorf("the right password gave %v", err)
				break
			}
		}

		leave()
		time.Sleep(2 * failureDelay)
		synctest.Wait()
		if left := len(g.guessing.inUse) + len(g.hashingFrom.inUse); left > 0 {
			t.Errorf("%d turnstiles outlast their logins", left)
		}
	})
}

func TestAddressesTakeTurnsAtHashing(t *testing.T) {
	p := withUser(t, "real", SHA256, minIterations, "salt")
	var crowd Edit
	for i := range 20 {
		crowd.Passwords = append(crowd.Passwords, Password{fmt.Sprint("user", i), SHA256, new(p.Users["real"][SHA256])})
	}
	p = edited(t, p, crowd)
	synctest.Test(t, func(t *testing.T) {
		g := gateOf(&p)
		stallHashing(g)
		admitted := make(chan string, 21)
		login := func(user, host string) {
			if _, err := g.checkPassword(t.Context(), Identify(user, host), password); err == nil {
				admitted <- host
			}
		}
		for _, member := range crowd.Passwords {
			go login(member.User, "10.0.0.1")
		}
		synctest.Wait()
		go login("real", "10.0.0.2")
		synctest.Wait()
		go func() { _ = g.hashing.Acquire(t.Context(), 1) }() // stalls it again, right after that login
		synctest.Wait()

		g.hashing.Release(1)
		synctest.Wait()
		if n := len(admitted); n != 2 {
			t.Fatalf("%d passwords were hashed in one round, want one for each address", n)
		}
		if first, second := <-admitted, <-admitted; first == second {
			t.Error("one address had both turns")
		}
	})
}

func TestMalformedLoginsAreRefusedWithoutBeingQuoted(t *testing.T) {
	p := withUser(t, "real", SHA256, minIterations, "salt")
	for mechanism, messages := range map[string][]string{
		Plain:           {"", password, "real\x00" + password, "admin\x00real\x00" + password, "\x00real\x00" + password + "\x00"},
		SHA256.String(): {"", password, "n,," + password + ",r=x", "n,a=admin,n=real,r=x", "p=tls-unique,,n=real,r=x", "n,,n=a=" + password + ",r=x"},
	} {
		for _, message := range messages {
			l, _ := gateOf(&p).Begin(mechanism, Origin{Encrypted: true})
			if answer, rights, err := l.Step(t.Context(), []byte(message)); answer != nil || rights != nil || err != errMalformed {
				t.Errorf("%s %q gave %q, %v", mechanism, message, answer, err)
			}
		}
	}
}

func TestOldLibrdkafkaRepeatsItsNonce(t *testing.T) {
	p := withUser(t, "real", SHA256, minIterations, "salt")
	encoded := base64.StdEncoding.EncodeToString
	begin := func() (*Login, string) {
		l, _ := gateOf(&p).Begin(SHA256.String(), Origin{})
		serverFirst, _, _ := l.Step(t.Context(), []byte("n,,n=real,r=mine"))
		return l, string(serverFirst)
	}
	finish := func(serverFirst, password string) (clientFinal []byte, serverFinal string) {
		nonce, _, _ := strings.Cut(serverFirst[len("r="):], ",")
		head, salted := "c=biws,r=mine"+nonce, SHA256.salted(password, []byte("salt"), minIterations)
		signed, proof := "n=real,r=mine,"+serverFirst+","+head, SHA256.sign(salted, "Client Key")
		subtle.XORBytes(proof, proof, SHA256.sign(SHA256.digest(proof), signed))
		return []byte(head + ",p=" + encoded(proof)), "v=" + encoded(SHA256.sign(SHA256.sign(salted, "Server Key"), signed))
	}
	synctest.Test(t, func(t *testing.T) {
		l, serverFirst := begin()
		right, want := finish(serverFirst, password)
		if answer, rights, err := l.Step(t.Context(), right); rights == nil || string(answer) != want {
			t.Errorf("the right password gave %q, %v", answer, err)
		}
		l, _ = begin()
		if _, _, err := l.Step(t.Context(), right); err != ErrWrongPassword {
			t.Errorf("a replay gave %v", err)
		}
		l, serverFirst = begin()
		wrong, _ := finish(serverFirst, "another")
		if _, _, err := l.Step(t.Context(), wrong); err != ErrWrongPassword {
			t.Errorf("a wrong password gave %v", err)
		}
	})
}

func TestALoginFailsIfItsUserIsDeletedHalfway(t *testing.T) {
	p := withUser(t, "real", SHA256, minIterations, "salt")
	synctest.Test(t, func(t *testing.T) {
		client, _ := SHA256.hash().NewClient("real", password, "")
		conversation := client.NewConversation()
		l, _ := gateOf(&p).Begin(SHA256.String(), Origin{})
		first, _ := conversation.Step("")
		answer, _, _ := l.Step(t.Context(), []byte(first))
		final, err := conversation.Step(string(answer))
		if err != nil {
			t.Fatal(err)
		}
		p = edited(t, p, Edit{Passwords: []Password{{User: "real", Mechanism: SHA256}}})
		if _, rights, err := l.Step(t.Context(), []byte(final)); rights != nil || err != ErrWrongPassword {
			t.Errorf("got %v", err)
		}
	})
}
