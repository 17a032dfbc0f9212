package crdlite_test

import (
	"net/http"
	"testing"
	"time"

	"crdlite"
)

func TestAFaultFailsOneRequest(t *testing.T) {
	server := crdlite.Start(t, "--apply=examples/widgets")
	if err := server.Inject(crdlite.Fault{Code: 500, Verb: "delete", Resource: "widgets"}); err != nil {
		t.Fatal(err)
	}

	// Your operator does this part, with a client made from server.Kubeconfig.
	gear := server.URL + "/apis/example.com/v1/namespaces/default/widgets/gear"
	for _, want := range []int{500, 200} {
		request, _ := http.NewRequest("DELETE", gear, nil)
		answer, err := server.Client.Do(request)
		if err != nil || answer.StatusCode != want {
			t.Fatal(answer, err)
		}
		answer.Body.Close()
	}

	_, err := server.WaitFor("widgets/gear", "default", "has(self.metadata.deletionTimestamp)", time.Minute)
	if err != nil {
		t.Fatal(err)
	}
}
