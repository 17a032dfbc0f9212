// Package crdlite gives a Go test the controls of a crdlite server: one that envtest has started, or one of its own.
//
// A user is a user's name, such as "admin", or a service account as KubeconfigFor takes it.
package crdlite

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

const stopLimit = 10 * time.Second

// Server is a test server. Its methods may be called from several goroutines.
type Server struct {
	// URL is such as https://127.0.0.1:40123.
	URL string
	// Kubeconfig is the path of the administrator's kubeconfig. It is empty after Attach.
	Kubeconfig string
	// Client sends requests as the administrator.
	Client *http.Client

	hasInjected atomic.Bool
}

// Error is a control's refusal, or the end of a wait that ran out of time.
type Error struct {
	// Code is 400 for a mistake in the test, 409 for a failed assertion and 504 for a timeout.
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Attach gives the controls of the server that envtest has started:
//
//	client, err := rest.HTTPClientFor(config)
//	server := crdlite.Attach(config.Host, client)
func Attach(url string, administrator *http.Client) *Server {
	return &Server{URL: strings.TrimRight(url, "/"), Client: administrator}
}

// Start runs a server until the test ends, with further flags of `crdlite serve`. The program is the one that
// CRDLITE_BINARY names, or else the crdlite on the path.
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	server, err := start(t, flags)
	if err != nil {
		t.Fatalf("crdlite: %v", err)
	}
	return server
}

// StartFrom is as Start, for a server that holds a copy of a snapshot.
func StartFrom(t testing.TB, snapshot Snapshot, flags ...string) *Server {
	t.Helper()
	database := filepath.Join(t.TempDir(), "crdlite.db")
	if err := os.WriteFile(database, snapshot, 0o600); err != nil {
		t.Fatalf("crdlite: %v", err)
	}
	// A client left over from another test must not get in when a port is used again.
	return Start(t, append([]string{"--database=" + database, "--rotate-token"}, flags...)...)
}

func start(t testing.TB, flags []string) (*Server, error) {
	program := os.Getenv("CRDLITE_BINARY")
	if program == "" {
		program = "crdlite"
	}
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	// With the first flag, the server ends when its input does, even if the test is killed.
	arguments := append([]string{"serve", "--controls-on-stdio", "--write-kubeconfig=" + kubeconfig}, flags...)
	command := exec.Command(program, arguments...)
	command.Env = environment()
	var log bytes.Buffer
	command.Stderr = &log
	input, err := command.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, fmt.Errorf("%w; install it, or set CRDLITE_BINARY to its path", err)
	}
	stop := func() {
		input.Close()
		defer time.AfterFunc(stopLimit, func() { _ = command.Process.Kill() }).Stop()
		_ = command.Wait()
	}
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		stop()
		return nil, fmt.Errorf("the server did not start: %s", strings.TrimSpace(log.String()))
	}
	server, err := connect(kubeconfig)
	if err != nil {
		stop()
		return nil, err
	}
	t.Cleanup(func() {
		if server.hasInjected.Load() {
			if err := server.CheckFaults(); err != nil {
				t.Errorf("crdlite: %v", err)
			}
		}
		server.Client.CloseIdleConnections()
		stop()
		if t.Failed() {
			t.Logf("crdlite's log:\n%s", log.String())
		}
	})
	return server, nil
}

// Settings meant for a developer's own server must not point a test at its data.
func environment() []string {
	variables := []string{"CRDLITE_DATABASE=:memory:", "CRDLITE_LISTEN=127.0.0.1:0"}
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "CRDLITE_") || strings.HasPrefix(variable, "CRDLITE_LOG_") {
			variables = append(variables, variable)
		}
	}
	return variables
}

// The server writes one plain scalar a line, so no YAML library is needed.
var kubeconfigLine = regexp.MustCompile(`(?m)^[ -]*([\w-]+): ['"]?([^\s'"]+)`)

func connect(kubeconfig string) (*Server, error) {
	text, err := os.ReadFile(kubeconfig)
	if err != nil {
		return nil, err
	}
	fields := map[string]string{}
	for _, line := range kubeconfigLine.FindAllStringSubmatch(string(text), -1) {
		fields[line[1]] = line[2]
	}
	authority, err := base64.StdEncoding.DecodeString(fields["certificate-authority-data"])
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
	client := &http.Client{Transport: bearer{transport, fields["token"]}}
	return &Server{URL: fields["server"], Kubeconfig: kubeconfig, Client: client}, nil
}

type bearer struct {
	*http.Transport
	token string
}

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	if b.token != "" {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+b.token)
	}
	return b.Transport.RoundTrip(request)
}

type fields = map[string]any

func (s *Server) call(method, control string, body, result any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequest(method, s.URL+"/crdlite/v1/testing/"+control, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	response, err := s.Client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	switch {
	case err != nil:
		return err
	case response.StatusCode == http.StatusNotFound:
		return errors.New("the server has no controls; is it crdlite, under envtest or with --testing?")
	case response.StatusCode >= http.StatusBadRequest:
		refusal := &Error{Code: response.StatusCode, Message: string(answer)}
		// An answer that is no Status is shown as it is.
		_ = json.Unmarshal(answer, refusal)
		return refusal
	case result == nil:
		return nil
	}
	return json.Unmarshal(answer, result)
}
