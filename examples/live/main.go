// Live serves a page that follows a topic and sends to it. The page talks to a broker's HTTP
// API itself, so any web server would do. The broker must list this one's origin:
//
//	raftwood dev --http-origins http://127.0.0.1:8000
package main

import (
	_ "embed"
	"encoding/json"
	"flag"
	"log"
	"net/http"
	"time"
)

//go:embed index.html
var page []byte

func main() {
	listen := flag.String("listen", "127.0.0.1:8000", "HOST:PORT to serve the page on")
	api := flag.String("api", "http://127.0.0.1:8080", "URL of a broker's HTTP port")
	flag.Parse()

	log.Printf("open http://%s", *listen)
	server := http.Server{Addr: *listen, Handler: site(*api), ReadHeaderTimeout: 5 * time.Second}
	log.Fatal(server.ListenAndServe())
}

func site(api string) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(page) })
	mux.HandleFunc("GET /config.json", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]string{"api": api})
	})
	return mux
}
