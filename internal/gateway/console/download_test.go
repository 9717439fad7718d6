package console

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
)

func TestADownloadIsRefusedWhileTooManyAreUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(Config{})
		c.downloads.TryAcquire(maxDownloads)
		_, err := c.downloadRecord(t.Context(), call{request: httptest.NewRequest(http.MethodGet, "/api/download?part=value", nil)})
		if statusOf(err) != http.StatusTooManyRequests {
			t.Errorf("got %v", err)
		}
	})
}
