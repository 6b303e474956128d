// Package server is the operator's side of package wire. Tenants and administrators read backups through it, and so never hold the key.
package server

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/cache"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/service/wire"
)

// OpenAPI describes the operations. `make generate` writes it.
//
//go:embed openapi.json
var OpenAPI []byte

type server struct {
	*shared.Operator

	mux               *http.ServeMux
	sessions, readers *cache.LRUExpireCache
	limits            *limits
	volumes           volumes
}

// New returns the handler of every wire.Op.
func New(o *shared.Operator) http.Handler {
	s := &server{
		Operator: o, mux: http.NewServeMux(), limits: newLimits(o.Env.Namespace),
		sessions: cache.NewLRUExpireCache(remembered), readers: cache.NewLRUExpireCache(remembered),
	}
	s.mux.HandleFunc("GET /openapi.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(OpenAPI) // Nobody is left to tell.
	})
	serve(s, wire.SignIn, anyone, signIn)

	serve(s, wire.ListBackups, status, listBackups)
	serve(s, wire.GetBackup, status, getBackup)
	serve(s, wire.BackupLog, contents, backupLog)
	serve(s, wire.GetReport, contents, getReport)
	serve(s, wire.ListObjects, contents, listObjects)
	serve(s, wire.Download, contents, download)
	serve(s, wire.Diff, contents, diff)
	serve(s, wire.GetVolume, data, getVolume)
	serve(s, wire.ExtractDump, data, extractDump)

	serve(s, wire.OpenVolume, data, openVolume)
	serve(s, wire.ReadDir, volumeData, readDir)
	serve(s, wire.ListChunks, volumeData, listChunks)
	serve(s, wire.ReadChunks, volumeData, readChunks)
	serve(s, wire.MatchChunk, rule{tenant: shared.ReachData, ofVolume: true, body: wire.MaxComparison}, matchChunk)

	serve(s, wire.GetRestore, status, getRestore)
	serve(s, wire.RestoreLog, contents, restoreLog)
	serve(s, wire.RestoreReport, contents, restoreReport)
	serve(s, wire.PreviewRestore, rule{tenant: shared.CreateRestores, changes: true}, previewRestore)
	serve(s, wire.PreviewBackup, rule{tenant: shared.CreateBackups, onlyTenants: true}, previewBackup)
	serve(s, wire.LiveLog, rule{tenant: shared.ReadContents, onlyTenants: true}, liveLog)

	serve(s, wire.ListRestores, adminReads, listRestores)
	serve(s, wire.ListLeased, adminReads, listLeased)
	serve(s, wire.ListHoldings, adminReads, listHoldings)
	serve(s, wire.VerifyBackup, adminReads, verifyBackup)
	serve(s, wire.Probe, adminReads, probe)
	serve(s, wire.Describe, adminReads, describe)
	serve(s, wire.DeleteRestore, adminChanges, deleteRestore)
	serve(s, wire.Drill, adminChanges, runDrill)
	serve(s, wire.Verify, adminChanges, verify)
	serve(s, wire.Prune, adminChanges, prune)
	serve(s, wire.Salvage, adminChanges, salvage)
	serve(s, wire.ChangeKey, adminChanges, changeKey)
	return s.mux
}

// call is one request that has been let in.
type call struct {
	*server
	*answer
	shared.User

	op, namespace string
	// guest is nil for an administrator.
	guest *shared.Guest
}

// handler gives an Op's items to emit.
type handler[Request, Item, Result any] func(ctx context.Context, c *call, request Request, emit func(Item) error) (Result, error)

func serve[Request, Item, Result any](s *server, op wire.Op[Request, Item, Result], r rule, handle handler[Request, Item, Result]) {
	s.mux.HandleFunc("POST "+op.Path("{namespace}"), func(w http.ResponseWriter, in *http.Request) {
		defer s.Activity.Begin()()
		c := &call{server: s, answer: newAnswer(w, in), op: op.Name, namespace: in.PathValue("namespace")}
		defer c.close()
		var request Request
		var result Result
		leave, err := c.letIn(in, r)
		if err == nil {
			defer leave()
			err = decode(w, in, cmp.Or(r.body, wire.MaxRequest), &request)
		}
		if err == nil {
			if !r.ofVolume { // The request that holds the volume open does it once, at its end.
				defer s.Garbage.Notify()
			}
			c.keepAlive()
			result, err = handle(in.Context(), c, request, func(item Item) error { return send(c.answer, wire.Event[Item, Result]{Item: &item}) })
		}
		if errors.Is(err, shared.ErrForbidden) {
			c.audit(in.Context(), false, slog.String("reason", err.Error()))
		}
		finish(c.answer, result, c.shown(err))
	})
}

func decode[Request any](w http.ResponseWriter, in *http.Request, most int64, request *Request) error {
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(shared.RequestTimeout)) // A connection that is gone fails the read.
	body, err := io.ReadAll(http.MaxBytesReader(w, in.Body, most))
	_ = control.SetReadDeadline(time.Time{})
	if err == nil && len(body) > 0 {
		decoder := json.NewDecoder(bytes.NewReader(body))
		decoder.DisallowUnknownFields()
		err = decoder.Decode(request)
	}
	if err != nil {
		return badinput.Errorf("the request, of at most %d bytes of JSON: %w", most, err)
	}
	return nil
}

// shown keeps from a tenant the errors of the store, which say where the backups are.
func (c *call) shown(err error) error {
	var status apierrors.APIStatus
	if err == nil || c.guest == nil || badinput.Is(err) || errors.As(err, &status) || errors.Is(err, errBusy) || errors.Is(err, errVolumeClosed) || wire.ErrorOf(err).Kind != "" {
		return err
	}
	return c.HideLocation(c.namespace, err)
}

// audit writes its line whatever the log's level, and before anything is sent.
func (c *call) audit(ctx context.Context, allowed bool, what ...slog.Attr) {
	line := slog.NewRecord(time.Now(), slog.LevelInfo, "audit", 0)
	line.AddAttrs(slog.String("user", c.Username), slog.String("namespace", c.namespace), slog.String("operation", c.op), slog.Bool("allowed", allowed))
	line.AddAttrs(what...)
	_ = c.Log.Handler().Handle(ctx, line) // There is nowhere else to say so.
}
