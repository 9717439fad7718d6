package objects

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestStepsThatHangEndAndAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := Folder("unused").(*folder)
		var began atomic.Int32
		answer := make(chan struct{})
		for range maxFolderSteps + 3 {
			err := f.step(t.Context(), func(context.Context) error {
				began.Add(1)
				<-answer
				return nil
			})
			if !errors.Is(err, errFolderHangs) {
				t.Fatal(err)
			}
		}
		close(answer)
		if err := f.step(t.Context(), func(context.Context) error { return nil }); err != nil || began.Load() != maxFolderSteps {
			t.Errorf("%d steps began, and one after the hang gave %v", began.Load(), err)
		}
	})
}
