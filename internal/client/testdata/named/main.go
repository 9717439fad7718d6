// Command named prints its default group, which it asks for off the main goroutine.
package main

import (
	"fmt"
	"sync"

	"github.com/raftwood/raftwood/internal/client"
)

func main() {
	var asking sync.WaitGroup
	asking.Go(func() { fmt.Println(client.DefaultGroup()) })
	asking.Wait()
}
