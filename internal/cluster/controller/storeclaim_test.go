package controller

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestTheStepsOfAClaim(t *testing.T) {
	s := newSimAtLevel2(t)
	claim := func() StoreClaim { return s.image().StoreClaim() }
	step := func(step ClaimStep, owner uint64) Operation {
		return Operation{ClaimStore: &ClaimStore{Step: step, Version: claim().Version, Owner: owner, Token: "token"}}
	}
	take := func(next ClaimStep, owner uint64) {
		t.Helper()
		s.must(t, step(next, owner))
		s.must(t, step(ClaimHold, 0))
	}
	refuse := func(why string, op Operation, want error) {
		t.Helper()
		if err := s.do(op); !errors.Is(err, want) {
			t.Fatalf("%s: got %v", why, err)
		}
	}
	expect := func(owner uint64, kept, reclaimed []uint64) {
		t.Helper()
		if c := claim(); c.Held.Owner != owner || c.Shared || !slices.Equal(c.Kept, kept) || !slices.Equal(c.Reclaimed, reclaimed) {
			t.Fatalf("got %+v", c)
		}
	}

	if err := newSim(1).do(step(ClaimAfresh, 1)); err == nil || !strings.Contains(err.Error(), "upgrad") {
		t.Fatalf("at level 1: got %v", err)
	}
	s.plant(t, change{Kind: skipIDs})
	if claim().Version != 0 {
		t.Fatalf("a restore gave a cluster without a store the claim %+v", claim())
	}

	s.must(t, create("a", 1, 1))
	s.plant(t, change{Kind: configureTopic, Topic: "a", Tiered: true})
	stale := step(ClaimFork, 9)
	take(ClaimAfresh, 1)
	refuse("a stale step", stale, kerr.InvalidUpdateVersion)
	refuse("another store for a tiered topic", step(ClaimAfresh, 9), kerr.InvalidUpdateVersion)
	take(ClaimRenew, 9)
	expect(1, nil, nil)

	s.must(t, step(ClaimRenew, 0))
	s.plant(t, change{Kind: skipIDs})
	refuse("a claim that the original may hold too", step(ClaimHold, 0), kerr.InvalidUpdateVersion)
	refuse("the same owner after a restore", step(ClaimRenew, 0), kerr.InvalidUpdateVersion)
	refuse("reclaiming before the original is told", step(ClaimReclaim, 0), kerr.InvalidRequest)
	take(ClaimFork, 2)
	expect(2, []uint64{1}, nil)
	s.must(t, step(ClaimReclaim, 0))
	expect(2, nil, []uint64{1})
	take(ClaimFork, 3)
	expect(3, []uint64{1, 2}, nil)

	if restored, err := ImportImage(s.image().snapshot()); err != nil || !reflect.DeepEqual(restored.StoreClaim(), claim()) {
		t.Fatalf("a snapshot has %+v, %v", restored.StoreClaim(), err)
	}
	s.must(t, remove("a"))
	take(ClaimAfresh, 4)
	expect(4, nil, nil)
}
