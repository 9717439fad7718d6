package web

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestProfilesStayOffTheDefaultMux(t *testing.T) {
	if _, pattern := http.DefaultServeMux.Handler(httptest.NewRequest(http.MethodGet, profilesPath+"heap", nil)); pattern != "" {
		t.Errorf("a program that embeds a broker would serve %s to anybody", pattern)
	}
}
